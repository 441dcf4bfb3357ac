"""Routes that an attach token opens: one command's events, and a WebSocket that also takes its input."""

import asyncio
import json
from contextlib import aclosing, suppress
from typing import Literal

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ValidationError
from starlette.requests import HTTPConnection

from podbay.api import output
from podbay.api.context import context, find, require_scope, sign_in
from podbay.api.fields import Base64
from podbay.api.processes import Signal, Size
from podbay.api.proxy import race
from podbay.api.responses import EVENT_STREAM, Streamed, describe, documented
from podbay.api.scopes import Scope
from podbay.api.tokens import bearer
from podbay.errors import InvalidRequest, PodbayError, Unauthorized
from podbay.sandboxes.process import Process
from podbay.sandboxes.sandbox import Sandbox

router = APIRouter(prefix="/v1/sessions/{session}", tags=["commands"])

_FIRST_FRAME_SECONDS = 10


class _Frame(BaseModel):
    type: Literal["attach", "input", "resize", "signal", "close_stdin", "heartbeat", "close"]
    token: str = ""
    seq: int | None = None
    data_base64: Base64 = b""
    cols: int = 0
    rows: int = 0
    signal: int = 0


def _open(connection: HTTPConnection, session: str, token: str) -> tuple[Sandbox, Process]:
    key_id, sandbox_id = context(connection).tokens.require_session(session, token)
    sign_in(connection, context(connection).keyring.by_id(key_id), Scope.READ)
    sandbox = find(connection, sandbox_id)
    return sandbox, sandbox.commands.get(session)


@router.get("/events", response_class=Response, responses=documented(EVENT_STREAM, "The command's events"))
async def session_events(request: Request, session: str) -> Response:
    """Takes the command's attach token, not the API's."""
    sandbox, process = _open(request, session, bearer(request.headers.get("authorization", "")))
    return Streamed(output.server_sent(output.events(sandbox, process, output.last_event_id(request))), EVENT_STREAM)


@router.websocket("/attach")
async def attach(socket: WebSocket, session: str) -> None:
    protocols: list[str] = socket.scope["subprotocols"]
    offered = next((each[each.index("att_") :] for each in protocols if "att_" in each), "")
    await socket.accept(protocols[0] if protocols else None)
    with suppress(WebSocketDisconnect):
        try:
            token = bearer(socket.headers.get("authorization", "")) or offered or await _first_token(socket)
            sandbox, process = _open(socket, session, token)
            await race(_send_events(socket, sandbox, process), _take_frames(socket, sandbox, process))
        except PodbayError as error:
            await socket.send_json({"type": "error", **describe(error)})
            await socket.close(1008)
        else:
            await socket.close()


async def _receive(socket: WebSocket) -> _Frame:
    try:
        return _Frame.model_validate_json(await socket.receive_text())
    except (ValidationError, KeyError):
        raise InvalidRequest("a frame is JSON text with a known `type`") from None


async def _first_token(socket: WebSocket) -> str:
    try:
        return (await asyncio.wait_for(_receive(socket), _FIRST_FRAME_SECONDS)).token
    except TimeoutError:
        raise Unauthorized("send the attach token in an `attach` frame") from None


async def _send_events(socket: WebSocket, sandbox: Sandbox, process: Process) -> None:
    async with aclosing(output.events(sandbox, process, output.last_event_id(socket))) as batches:
        async for batch in batches:
            for event in batch:
                await socket.send_text(event.data.decode())


async def _take_frames(socket: WebSocket, sandbox: Sandbox, process: Process) -> None:
    while (frame := await _receive(socket)).type != "close":
        try:
            if frame.type not in ("attach", "heartbeat"):
                require_scope(socket, Scope.WRITE)
            await _obey(frame, sandbox, process.record.id)
            answer = {"type": "input_accepted" if frame.type == "input" else "control_accepted", "seq": frame.seq}
        except PodbayError as error:
            await socket.send_text(json.dumps({"type": "error", "seq": frame.seq, **describe(error)}))
        else:
            if frame.seq is not None:
                await socket.send_json(answer)


async def _obey(frame: _Frame, sandbox: Sandbox, process_id: str) -> None:
    try:
        if frame.type in ("input", "close_stdin"):
            await sandbox.commands.write(process_id, frame.data_base64, close=frame.type == "close_stdin")
        elif frame.type == "resize":
            size = Size(cols=frame.cols, rows=frame.rows)
            await sandbox.commands.resize(process_id, size.cols, size.rows)
        elif frame.type == "signal":
            await sandbox.commands.signal(process_id, Signal(signal=frame.signal).signal)
    except ValidationError as error:
        raise InvalidRequest(f"{frame.type}: {error.errors()[0]['msg']}") from None
