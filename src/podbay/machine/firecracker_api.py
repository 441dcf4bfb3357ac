"""A client for Firecracker's two sockets: its HTTP API, and the host's end of the guest's vsock."""

from __future__ import annotations

import asyncio
import json
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from podbay import wire
from podbay.errors import OperationFailed
from podbay.machine.cell import printable
from podbay.machine.scratch import Scratch

API, VSOCK = "api.sock", "vsock.sock"

_PATIENCE = 120
_LARGEST_REPLY = 64 * 1024
# With the longest nap between them, about five minutes of a running guest's time.
_REFUSALS, _LONGEST_NAP = 6000, 0.05


class _Reply:
    def __init__(self) -> None:
        self.body, self.complete = b"", False

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


async def request(scratch: Scratch, method: str, path: str, body: Mapping[str, object] | None = None) -> str:
    """Each request has a connection of its own, so one that is cancelled leaves no reply for the next to misread."""
    loop, reply = asyncio.get_running_loop(), _Reply()
    parser, room = HttpResponseParser(reply), _LARGEST_REPLY
    content = json.dumps(body) if body else ""
    try:
        async with asyncio.timeout(_PATIENCE):
            with scratch.dial(API) as connection:
                message = f"{method} {path} HTTP/1.1\r\nContent-Length: {len(content)}\r\n\r\n{content}"
                await loop.sock_sendall(connection, message.encode())
                while not reply.complete:
                    if not (room and (data := await loop.sock_recv(connection, room))):
                        raise ConnectionAbortedError
                    room -= len(data)
                    parser.feed_data(data)
    except (OSError, HttpParserError, HttpParserUpgrade):
        raise OperationFailed(f"Firecracker did not answer `{method} {path}`") from None
    if parser.get_status_code() not in (200, 204):
        raise OperationFailed(f"Firecracker refused `{method} {path}`: {printable(reply.body)}")
    return printable(reply.body)


async def dial_agent(scratch: Scratch) -> socket.socket:
    """Connect to the agent, waiting while the guest boots or is frozen."""
    nap, patience = 0.001, 1.0
    for _ in range(_REFUSALS):
        with ExitStack() as stack:
            connection = stack.enter_context(scratch.dial(VSOCK))
            try:
                # Releases before 1.15 reuse a port after a restore, and a guest that still has it says nothing.
                async with asyncio.timeout(patience):
                    if await _knock(connection):
                        stack.pop_all()
                        return connection
            except TimeoutError:
                patience *= 2
        await asyncio.sleep(nap)
        nap = min(nap * 1.5, _LONGEST_NAP)
    raise OperationFailed("its agent does not listen")


async def _knock(connection: socket.socket) -> bool:
    """A snapshot makes the guest reset its connections, which can catch one made just after. An echo comes later."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        await loop.sock_sendall(connection, f"CONNECT {wire.VSOCK_PORT}\n".encode())
        if (await loop.sock_recv(connection, 32)).startswith(b"OK "):
            await loop.sock_sendall(connection, b"?")
            return await loop.sock_recv(connection, 1) == b"?"
    return False
