"""Passes one HTTP request or WebSocket on to a connection into a guest. What comes back is parsed, never spliced."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import h11
import wsproto
from starlette.types import Message, Receive, Scope, Send
from wsproto import events
from wsproto.connection import ConnectionState
from wsproto.utilities import LocalProtocolError, ProtocolError

from podbay.errors import InvalidRequest
from podbay.sandboxes.ports import Connection, Refused

Headers = list[tuple[bytes, bytes]]
Filter = Callable[[Headers], Headers]

MAX_MESSAGE = 16 * 1024 * 1024
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}


async def race(*halves: Coroutine[Any, Any, None]) -> None:
    """Run them until one ends, and end as that one did."""
    tasks = [asyncio.create_task(half) for half in halves]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *others: bytes) -> Headers:
    headers = list(headers)
    named = {word.strip() for name, value in headers if name == b"connection" for word in value.lower().split(b",")}
    dropped = {*_HOP_BY_HOP, *named, *others}
    if any(name == b"transfer-encoding" for name, _ in headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in headers if name not in dropped]


def _titled(headers: Headers) -> Headers:
    """The server has lowered the names' case, and careless programs expect the usual one."""
    return [(name.title(), value) for name, value in headers]


def _target(scope: Scope) -> bytes:
    path: bytes = scope["raw_path"]
    return path + b"?" + scope["query_string"] if scope["query_string"] else path


def _bad_reply(error: object) -> Refused:
    return Refused(f"the server in the sandbox gave no proper reply: {str(error)[:200]!r}", reason="bad_response")


async def request(
    scope: Scope, receive: Receive, send: Send, guest: Connection, headers: Headers, outgoing: Filter
) -> None:
    parser = h11.Connection(h11.CLIENT)
    framing = [(b"transfer-encoding", b"chunked")] * any(name == b"transfer-encoding" for name, _ in headers)
    headers = _titled([*_end_to_end(headers, b"expect"), *framing, (b"connection", b"close")])
    try:
        head = parser.send(h11.Request(method=scope["method"], target=_target(scope), headers=headers))
    except h11.LocalProtocolError as error:
        raise InvalidRequest(f"the request cannot be passed on: {error}") from None

    async def upload() -> None:
        pending = head
        while (message := await receive())["type"] == "http.request":
            if message["body"]:
                pending += parser.send(h11.Data(message["body"]))
            if not message["more_body"]:
                pending += parser.send(h11.EndOfMessage())
            await guest.write(pending)
            pending = b""

    async def download() -> None:
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await guest.read())
            elif isinstance(event, h11.Response):
                if event.status_code > 599:
                    raise _bad_reply(event.status_code)
                # These two have no body, whatever length they state.
                length = [b"content-length"] * (event.status_code in (204, 304))
                fields = outgoing(_end_to_end(event.headers, b"date", *length))
                await send({"type": "http.response.start", "status": event.status_code, "headers": fields})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        await send({"type": "http.response.body"})

    try:
        await race(upload(), download())
    except h11.ProtocolError as error:
        raise _bad_reply(error) from None


async def websocket(
    scope: Scope, receive: Receive, send: Send, guest: Connection, headers: Headers, outgoing: Filter
) -> None:
    await receive()
    socket = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    fields = [each for each in _end_to_end(headers, b"host") if not each[0].startswith(b"sec-websocket-")]
    host = dict(headers).get(b"host", b"localhost").decode("latin-1")

    async def upload() -> None:
        while (message := await receive())["type"] == "websocket.receive":
            if socket.state is ConnectionState.OPEN:
                text = message.get("text")
                event = events.BytesMessage(message["bytes"]) if text is None else events.TextMessage(text)
                await guest.write(socket.send(event))
        if socket.state is ConnectionState.OPEN:
            await guest.write(socket.send(events.CloseConnection(_sendable(message["code"]), message.get("reason"))))

    async def download() -> None:
        replies = _Replies(outgoing)
        while data := await guest.read():
            socket.receive_data(data)
            for event in socket.events():
                if isinstance(event, events.Ping | events.CloseConnection):
                    with suppress(LocalProtocolError):
                        await guest.write(socket.send(event.response()))
                if message := replies.translate(event):
                    await send(message)
                    if message["type"] == "websocket.close":
                        return
        raise _bad_reply("the connection was closed")

    try:
        opening = events.Request(host, _target(scope).decode(), [], _titled(fields), [*scope["subprotocols"]])
        await guest.write(socket.send(opening))
        with suppress(OSError):  # the client has gone
            await race(upload(), download())
    except (ProtocolError, h11.ProtocolError, UnicodeError) as error:
        raise _bad_reply(error) from None


def _sendable(code: int) -> int:
    """Some codes only say how a connection broke, and may not be put on the wire."""
    return 1001 if code in (1005, 1006, 1015) else int(code)


class _Replies:
    def __init__(self, outgoing: Filter) -> None:
        self._outgoing = outgoing
        self._parts = bytearray()

    def translate(self, event: events.Event) -> Message | None:
        if isinstance(event, events.AcceptConnection):
            fields = self._outgoing(_end_to_end(event.extra_headers, b"date", b"content-length"))
            return {"type": "websocket.accept", "subprotocol": event.subprotocol, "headers": fields}
        if isinstance(event, events.RejectConnection):
            raise Refused(f"the server in the sandbox refused the WebSocket with status {event.status_code}")
        if isinstance(event, events.CloseConnection):
            return {"type": "websocket.close", "code": _sendable(event.code), "reason": event.reason}
        if not isinstance(event, events.Message):
            return None
        self._parts += event.data.encode() if isinstance(event.data, str) else event.data
        if len(self._parts) > MAX_MESSAGE:
            return {"type": "websocket.close", "code": 1009}
        if not event.message_finished:
            return None
        data, self._parts = bytes(self._parts), bytearray()
        body = {"text": data.decode()} if isinstance(event, events.TextMessage) else {"bytes": data}
        return {"type": "websocket.send", **body}
