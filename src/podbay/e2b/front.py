"""Picks out the requests that are E2B's, checks their credentials, and gives their errors E2B's shape."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from podbay.api.context import Context, sign_in
from podbay.api.ingress import Target
from podbay.api.tokens import bearer
from podbay.e2b import (
    builds,
    content,
    envd,
    interpreter,
    metrics,
    rpc,
    sandboxes,
    secrets,
    snapshots,
    templates,
    volumes,
)
from podbay.e2b.messages import Routes, refusal
from podbay.e2b.state import State
from podbay.errors import PodbayError, Unauthorized

_CONTROL = re.compile(r"(/v[23])?/(sandboxes|snapshots|templates|secrets|volumes|teams)(/.*)?", re.S)
_ROUTES = Routes.join(
    metrics.routes, sandboxes.routes, snapshots.routes, secrets.routes, volumes.routes, builds.routes, templates.routes
)

Service = Callable[[State, Request], Awaitable[Response]]
_SERVICES: dict[int, Service] = {envd.PORT: envd.serve, interpreter.PORT: interpreter.serve}


class Front:
    def __init__(self, context: Context) -> None:
        self._state = State(context)

    def __call__(self, scope: Scope, target: Target | None) -> ASGIApp | None:
        service: Service | None = None
        if target:
            service = _SERVICES.get(target.port)
        elif scope["path"] == "/files":
            service = content.signed
        elif scope["path"].startswith("/volumecontent/"):
            service = volumes.serve_content
        elif scope["path"] == builds.UPLOADS:
            service = builds.upload
        elif _CONTROL.fullmatch(scope["path"]):
            service = _control
        if not service or scope["type"] != "http":
            return None

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope, receive)
            try:
                # A streamed reply raises nothing of ours once it has begun.
                await (await service(self._state, request))(scope, receive, send)
            except ClientDisconnect:
                return
            except PodbayError as error:
                await (rpc.refusal(error) if rpc.is_call(request) else refusal(error))(scope, receive, send)

        return answer


async def _control(state: State, request: Request) -> Response:
    given = (request.headers.get("x-api-key", ""), bearer(request.headers.get("authorization", "")))
    if not (key := next(filter(None, map(state.context.keyring.find, given)), None)):
        raise Unauthorized("send an API key as X-API-Key; `podbay env` prints the server's own")
    sign_in(request, key)
    return await _ROUTES.find(request)(state, request)
