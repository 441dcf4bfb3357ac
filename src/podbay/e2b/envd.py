"""The port on which E2B's clients expect its agent. All of it is answered on the host, so the guest holds no token."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from podbay.api.responses import reply
from podbay.e2b import content, filesystem, processes
from podbay.e2b.calls import Call
from podbay.e2b.messages import Routes, no_content
from podbay.e2b.state import State, gone
from podbay.errors import Conflict, Unauthorized

PORT = 49983

_own: Routes[Call] = Routes()


@_own.on("GET /envs")
async def _variables(call: Call) -> Response:
    return reply(call.env | call.sandbox.env)


_ROUTES = Routes.join(processes.routes, content.routes, filesystem.routes, _own)


async def serve(state: State, request: Request) -> Response:
    call, path = Call(state, request, state.addressed(request)), request.scope["path"]
    known = state.has_token(request, call.sandbox)
    if path == "/health":
        # Anyone may ask, but only a client with the token resumes a sandbox by asking.
        if known:
            await state.admit(call.sandbox)
        elif state.is_paused(call.sandbox):
            raise gone(Conflict("it is paused"))
        return no_content()
    if not known:
        if path != "/files":
            raise Unauthorized("send the sandbox's token as X-Access-Token")
        content.signer(state, request, [call.sandbox])
    return await call.perform(_ROUTES)
