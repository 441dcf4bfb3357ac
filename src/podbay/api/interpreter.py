"""Routes for the code interpreter."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import find
from podbay.api.fields import Body, Duration, Env, GuestPath, text_within
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply
from podbay.sandboxes.interpreter import Interpreter

router = APIRouter(prefix="/v1/sandboxes/{sandbox}", tags=["interpreter"])

Name = Annotated[str, text_within(128)]


class RunCode(Body):
    code: str
    language: Name | None = None
    context: Name | None = None
    env: Env | None = None
    timeout: Duration | None = None


class CreateContext(Body):
    language: Name | None = None
    cwd: GuestPath | None = None


class CodeContext(TypedDict):
    id: str
    language: str
    cwd: str


class CodeContexts(TypedDict):
    contexts: list[CodeContext]


def _interpreter(request: Request, sandbox: str) -> Interpreter:
    return Interpreter(find(request, sandbox))


@router.post("/code", response_class=Response, responses=documented(EVENT_STREAM, "The cell's events, then `done`"))
async def run_code(request: Request, sandbox: str, body: RunCode) -> Response:
    """The cell is interrupted at its timeout, or when the client leaves. What it raises is a `raised` event."""
    cell = _interpreter(request, sandbox).run(body.code, body.language, body.context, body.env or {}, {})
    deadline = asyncio.get_running_loop().time() + body.timeout if body.timeout else None

    async def events() -> AsyncGenerator[bytes]:
        yield b": accepted\n\n"
        async with aclosing(cell):
            try:
                while True:
                    async with asyncio.timeout_at(deadline):
                        if not (found := await anext(cell, None)):
                            break
                    fields = vars(found).copy()
                    yield event("raised" if (kind := fields.pop("type")) == "error" else kind, **fields)
            except TimeoutError:
                yield event("raised", name="TimeoutError", value="the cell ran out of time", traceback="")
        yield event("done")

    return Streamed(events(), EVENT_STREAM)


@router.get("/contexts", response_model=CodeContexts)
async def list_contexts(request: Request, sandbox: str) -> Response:
    return reply({"contexts": [each.model_dump() for each in await _interpreter(request, sandbox).contexts()]})


@router.post("/contexts", status_code=201, response_model=CodeContext)
async def create_context(request: Request, sandbox: str, body: CreateContext) -> Response:
    return reply((await _interpreter(request, sandbox).create(body.language, body.cwd)).model_dump(), 201)


@router.post("/contexts/{name}:restart", response_model=Ok)
async def restart_context(request: Request, sandbox: str, name: str) -> Response:
    await _interpreter(request, sandbox).restart(name)
    return ok()


@router.delete("/contexts/{name}", response_model=Ok)
async def remove_context(request: Request, sandbox: str, name: str) -> Response:
    await _interpreter(request, sandbox).remove(name)
    return ok()
