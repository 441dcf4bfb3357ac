"""Runs code in a sandbox's interpreter, which keeps variables from one cell to the next in each of its contexts."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack, aclosing
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError

from podbay.errors import FailedPrecondition, InvalidRequest, NotFound, OperationFailed
from podbay.sandboxes import ports
from podbay.sandboxes.commands import Command
from podbay.sandboxes.files import Count
from podbay.sandboxes.sandbox import Sandbox
from podbay.templates.interpreter import START

MAX_EVENT = 64 * 1024 * 1024
CHART, TABLE = "application/vnd.podbay.chart+json", "application/vnd.podbay.table+json"
_ADDRESS = "/run/podbay-interpreter/socket"
_LANGUAGES = {"python": "python", "javascript": "javascript", "js": "javascript", "bash": "bash"}
_MOST_CONTEXTS = 1000
_START_SECONDS = 300

Short = Annotated[str, Field(max_length=4096)]


class Started(BaseModel):
    type: Literal["started"]
    count: Count
    """The cell's number in its context."""


class Printed(BaseModel):
    type: Literal["stdout", "stderr"]
    text: str


class Shown(BaseModel):
    type: Literal["result"]
    data: dict[str, JsonValue]
    """Its forms, by media type. Images are in base64."""
    main: bool
    """Whether it is the value of the cell's last expression."""


class Raised(BaseModel):
    type: Literal["error"]
    name: str
    value: str
    traceback: str


class Context(BaseModel):
    type: Literal["context"] = Field(exclude=True)
    id: Short
    language: Short
    cwd: Short


class _End(BaseModel):
    type: Literal["done", "refused"]
    reason: str = ""
    message: str = ""


Event = Started | Printed | Shown | Raised
_LINE: TypeAdapter[Event | Context | _End] = TypeAdapter(Annotated[Event | Context | _End, Field(discriminator="type")])


def _language(name: str | None) -> str:
    if (found := _LANGUAGES.get((name or "python").strip().lower())) is None:
        raise InvalidRequest("the languages are python, javascript and bash", field="language")
    return found


class Interpreter:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def run(
        self, code: str, language: str | None, context: str | None, env: Mapping[str, str], lasting: Mapping[str, str]
    ) -> AsyncGenerator[Event]:
        """Closing it early interrupts the cell. `env` is for this cell alone, and `lasting` joins the sandbox's own."""
        if language and context:
            raise InvalidRequest("give a language or a context, not both", field="language")
        variables = {"env": {**lasting, **self._sandbox.env}, "cell_env": env}
        async with aclosing(self._ask("run", code=code, context=context or _language(language), **variables)) as events:
            async for event in events:
                if not isinstance(event, Context):
                    yield event

    async def contexts(self) -> list[Context]:
        return await self._contexts("list")

    async def create(self, language: str | None, cwd: str | None) -> Context:
        for context in await self._contexts("create", language=_language(language), cwd=cwd):
            return context
        raise OperationFailed("the interpreter made no context")

    async def restart(self, context: str) -> None:
        await self._contexts("restart", context=context)

    async def remove(self, context: str) -> None:
        await self._contexts("remove", context=context)

    async def _contexts(self, op: str, **arguments: object) -> list[Context]:
        found: list[Context] = []
        async with aclosing(self._ask(op, **arguments)) as events:
            async for event in events:
                if not isinstance(event, Context) or len(found) >= _MOST_CONTEXTS:
                    raise OperationFailed("the interpreter's answer is not a list of contexts")
                found.append(event)
        return found

    async def _ask(self, op: str, **arguments: object) -> AsyncGenerator[Event | Context]:
        async with AsyncExitStack() as stack:
            try:
                connection = await stack.enter_async_context(ports.connect(self._sandbox, _ADDRESS))
            except ports.Refused:
                await self._start()
                connection = await stack.enter_async_context(ports.connect(self._sandbox, _ADDRESS))
            await connection.write(json.dumps({"op": op, **arguments}).encode() + b"\n")
            pending = bytearray()
            while data := await connection.read():
                *endings, rest = data.split(b"\n")
                for ending in endings:
                    event = _parse(pending + ending)
                    pending.clear()
                    if not isinstance(event, _End):
                        yield event
                    elif event.type == "done":
                        return
                    else:
                        raise (NotFound if event.reason == "not_found" else InvalidRequest)(
                            repr(event.message[:500])[1:-1]
                        )
                pending += rest
                if len(pending) > MAX_EVENT:
                    raise OperationFailed(f"a result is at most {MAX_EVENT} bytes")
        raise OperationFailed("the interpreter ended before it had answered")

    async def _start(self) -> None:
        """It has been killed, or the sandbox has booted afresh."""
        process = await self._sandbox.commands.start(
            Command(START, user="root", timeout=_START_SECONDS, tag="interpreter")
        )
        async for _ in process.output():
            pass
        if not process.record.ending or process.record.ending["exit_code"]:
            raise FailedPrecondition(
                "no interpreter starts here; make the sandbox from the template code-interpreter-v1"
            )


def _parse(line: bytearray) -> Event | Context | _End:
    # The service runs beside the user's code, so nonsense from it fails this call and not the sandbox.
    try:
        return _LINE.validate_json(line)
    except ValidationError:
        raise OperationFailed("the interpreter's answer cannot be read") from None
