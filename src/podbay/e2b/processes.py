"""The `process.Process` service: commands and terminals."""

from __future__ import annotations

import asyncio
import binascii
import signal
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from podbay import wire
from podbay.api.fields import Base64, Env, text_within
from podbay.api.responses import reply
from podbay.e2b import rpc
from podbay.e2b.calls import Call
from podbay.e2b.messages import Message, Routes, body
from podbay.e2b.state import Cursor
from podbay.errors import InvalidRequest, NotFound, OperationFailed
from podbay.sandboxes.commands import Command
from podbay.sandboxes.process import Gap, Process
from podbay.store.records import Ending, ProcessRecord

routes: Routes[Call] = Routes()

_KEEP_ALIVE: object = {"event": {"keepalive": {}}}
_REMEMBERED = 1024
_PROMPT_SECONDS = 2

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Size(Message):
    cols: int = Field(80, ge=0, le=65535)
    rows: int = Field(24, ge=0, le=65535)


class _Terminal(Message):
    size: _Size = _Size()


class _Config(Message):
    cmd: Annotated[str, text_within(4095)]
    args: list[Word] = Field([], max_length=4096)
    envs: Env = Field({})
    cwd: Word | None = None


class _Start(Message):
    process: _Config
    pty: _Terminal | None = None
    tag: Annotated[Word, Field(max_length=256)] | None = None
    stdin: bool = True


class _Selector(Message):
    pid: int | None = None
    tag: str | None = None


class _Input(Message):
    stdin: Base64 = b""
    pty: Base64 = b""


class _Selected(Message):
    process: _Selector


class _Update(_Selected):
    pty: _Terminal | None = None


class _Signal(_Selected):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


class _Data(Message):
    input: _Input = _Input()


class _Send(_Selected, _Data):
    pass


class _Streamed(Message):
    start: _Selected | None = None
    data: _Data | None = None


def _running(call: Call, wanted: _Selector) -> Process:
    for process in call.sandbox.commands.running.values():
        record = process.record
        chosen = record.tag == wanted.tag if wanted.tag else record.pid == wanted.pid
        if chosen and record.pid and not record.ending:
            return process
    raise NotFound(f"there is no process {wanted.tag or wanted.pid!r}")


def _cursor(call: Call, record: ProcessRecord) -> Cursor:
    cursors, pid = call.session.cursors, record.pid or 0
    if pid not in cursors or cursors[pid].process_id != record.id:
        cursors[pid] = Cursor(record.id)
        if len(cursors) > _REMEMBERED:
            cursors.popitem(last=False)
    return cursors[pid]


def _end(ending: Ending) -> dict[str, object]:
    if ending["status"] == "timed_out":
        raise rpc.DeadlineExceeded("the command ran out of time")
    if number := ending["signal"]:
        status = f"signal: {(signal.strsignal(number) or str(number)).lower()}"
        return {"exitCode": -1, "exited": False, "status": status, "error": status}
    status = f"exit status {ending['exit_code']}"
    return {"exitCode": ending["exit_code"], "exited": True, "status": status} | (
        {"error": status} if ending["exit_code"] else {}
    )


async def _events(call: Call, process: Process) -> AsyncGenerator[bytes]:
    record, cursor = process.record, _cursor(call, process.record)
    names = {wire.DATA: b"pty" if record.pty else b"stdout", wire.ERRORS: b"stderr"}
    yield rpc.frame({"event": {"start": {"pid": record.pid}}})
    async for batch in process.output(cursor.position):
        frames, position = [], cursor.position
        for piece in batch:
            if isinstance(piece, Gap):
                cursor.position = piece.through
                raise OperationFailed("some of the command's output is no longer kept; connect again for the rest")
            text, position = binascii.b2a_base64(piece.data, newline=False), max(position, piece.number)
            frames.append(rpc.envelope(b'{"event":{"data":{"%b":"%b"}}}' % (names[piece.kind], text)))
        cursor.position = position
        yield b"".join(frames)
    assert record.ending
    yield rpc.frame({"event": {"end": _end(record.ending)}})


@routes.on(r"POST /process\.Process/Start")
async def start(call: Call) -> Response:
    wanted, milliseconds = await rpc.only(call.request, _Start), rpc.number(call.request, "Connect-Timeout-Ms")
    config = wanted.process
    command = Command(
        [config.cmd, *config.args],
        env=call.env | config.envs,
        cwd=config.cwd,
        user=call.user,
        timeout=milliseconds / 1000 if milliseconds else None,
        stdin=wanted.stdin,
        pty=(wanted.pty.size.cols, wanted.pty.size.rows) if wanted.pty else None,
        tag=wanted.tag,
        stand_in="/bin/sh" if config.cmd == "/bin/bash" else None,
    )

    async def events() -> AsyncGenerator[bytes]:
        process = await call.sandbox.commands.start(command)
        if process.record.pid is None:
            raise InvalidRequest(f"{config.cmd} cannot be run")
        if wanted.pty:
            # Programs type as soon as this returns, and an emulated shell is not ready by then.
            with suppress(TimeoutError):
                await asyncio.wait_for(anext(process.output(), None), _PROMPT_SECONDS)
        async for data in _events(call, process):
            yield data

    return call.stream(events(), _KEEP_ALIVE)


@routes.on(r"POST /process\.Process/Connect")
async def connect(call: Call) -> Response:
    wanted = (await rpc.only(call.request, _Selected)).process

    async def events() -> AsyncGenerator[bytes]:
        await call.sandbox.channel()
        known = call.session.cursors.get(wanted.pid or 0)
        process = call.sandbox.commands.get(known.process_id) if known else _running(call, wanted)
        async for data in _events(call, process):
            yield data

    return call.stream(events(), _KEEP_ALIVE)


def _described(record: ProcessRecord) -> dict[str, object]:
    program, *arguments = ["/bin/bash", "-c", record.command] if isinstance(record.command, str) else record.command
    return {"config": {"cmd": program, "args": arguments, "cwd": record.cwd}, "pid": record.pid, "tag": record.tag}


@routes.on(r"POST /process\.Process/List")
async def listing(call: Call) -> Response:
    records = (process.record for process in call.sandbox.commands.running.values())
    return reply({"processes": [_described(record) for record in records if record.pid and not record.ending]})


@routes.on(r"POST /process\.Process/Update")
async def resize(call: Call) -> Response:
    wanted = await body(call.request, _Update)
    record = _running(call, wanted.process).record
    if wanted.pty:
        await call.sandbox.commands.resize(record.id, wanted.pty.size.cols, wanted.pty.size.rows)
    return reply({})


@routes.on(r"POST /process\.Process/SendSignal")
async def send_signal(call: Call) -> Response:
    wanted = await body(call.request, _Signal)
    number = signal.SIGKILL if wanted.signal in ("SIGNAL_SIGKILL", 9) else signal.SIGTERM
    await call.sandbox.commands.signal(_running(call, wanted.process).record.id, number)
    return reply({})


@routes.on(r"POST /process\.Process/SendInput")
async def send_input(call: Call) -> Response:
    wanted = await body(call.request, _Send)
    await call.sandbox.commands.write(_running(call, wanted.process).record.id, wanted.input.stdin + wanted.input.pty)
    return reply({})


@routes.on(r"POST /process\.Process/CloseStdin")
async def close_input(call: Call) -> Response:
    wanted = await body(call.request, _Selected)
    await call.sandbox.commands.write(_running(call, wanted.process).record.id, b"", close=True)
    return reply({})


@routes.on(r"POST /process\.Process/StreamInput")
async def stream_input(call: Call) -> Response:
    record = None
    async for message in rpc.incoming(call.request, _Streamed):
        if message.start:
            record = _running(call, message.start.process).record
        elif message.data:
            if not record:
                raise InvalidRequest("the first message has to name the process")
            await call.state.admit(call.sandbox)
            await call.sandbox.commands.write(record.id, message.data.input.stdin + message.data.input.pty)
    return Response(rpc.frame({}) + rpc.ending(), media_type=rpc.STREAM)
