"""The port on which E2B's clients expect the code interpreter."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response

from podbay.api import ingress
from podbay.api.fields import Env, GuestPath
from podbay.api.responses import Streamed, reply
from podbay.e2b.calls import Call
from podbay.e2b.messages import Message, Routes, body
from podbay.e2b.state import State
from podbay.errors import Unauthorized
from podbay.sandboxes.interpreter import CHART, TABLE, Event, Interpreter, Printed, Shown, Started

PORT = 49999

_routes: Routes[Call] = Routes()
_KEEP_ALIVE = 5
_FORMS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    TABLE: "data",
    CHART: "chart",
}


class _Execute(Message):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: Env | None = None


class _NewContext(Message):
    language: str | None = None
    cwd: GuestPath | None = None


async def serve(state: State, request: Request) -> Response:
    """E2B leaves this port open. Here it needs one of the sandbox's two tokens, and clients always send one."""
    sandbox = state.addressed(request)
    if not (state.has_token(request, sandbox) or ingress.has_token(state.context, sandbox, dict(request.headers.raw))):
        raise Unauthorized("send the sandbox's token as X-Access-Token")
    return await Call(state, request, sandbox).perform(_routes)


def _line(fields: dict[str, object]) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _view(event: Event) -> dict[str, object]:
    if isinstance(event, Started):
        return {"type": "number_of_executions", "execution_count": event.count}
    if isinstance(event, Printed):
        return {**vars(event), "timestamp": time.time_ns()}
    if not isinstance(event, Shown):
        return vars(event)
    forms = {_FORMS[kind]: value for kind, value in event.data.items() if kind in _FORMS}
    extra = {kind: value for kind, value in event.data.items() if kind not in _FORMS}
    # E2B gives a string without its quotes.
    if isinstance(text := forms.get("text"), str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        forms["text"] = text[1:-1]
    return {"type": "result", "is_main_result": event.main, **forms, **({"extra": extra} if extra else {})}


@_routes.on("POST /execute")
async def _execute(call: Call) -> Response:
    wanted, interpreter = await body(call.request, _Execute), Interpreter(call.sandbox)
    cell = interpreter.run(wanted.code, wanted.language, wanted.context_id, wanted.env_vars or {}, call.env)

    async def lines() -> AsyncGenerator[bytes]:
        async with aclosing(cell):
            async for event in cell:
                yield _line(_view(event))
        yield _line({"type": "end_of_execution"})

    # A failure after the start cuts the connection, since clients take any clean end for success.
    return Streamed(call.held(lines(), _KEEP_ALIVE, _line({"type": "keepalive"})), "application/x-ndjson")


@_routes.on("GET /health")
async def _health(call: Call) -> Response:
    await Interpreter(call.sandbox).contexts()
    return reply("OK")


@_routes.on("GET /contexts")
async def _contexts(call: Call) -> Response:
    return reply([context.model_dump() for context in await Interpreter(call.sandbox).contexts()])


@_routes.on("POST /contexts")
async def _create(call: Call) -> Response:
    wanted = await body(call.request, _NewContext)
    return reply((await Interpreter(call.sandbox).create(wanted.language, wanted.cwd)).model_dump())


@_routes.on("POST /contexts/{context}/restart")
async def _restart(call: Call) -> Response:
    await Interpreter(call.sandbox).restart(call.request.path_params["context"])
    return reply(None)


@_routes.on("DELETE /contexts/{context}")
async def _remove(call: Call) -> Response:
    await Interpreter(call.sandbox).remove(call.request.path_params["context"])
    return reply(None)
