"""What a connection's first bytes say about it. They are only peeked at, so TLS or a tunnel still gets them all."""

from __future__ import annotations

import asyncio
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from podbay.gateway.names import canonical_host, split_authority

_LONGEST = 16 * 1024
_HANDSHAKE = b"\x16"
_SERVER_NAME, _ALPN = 0, 16
_REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.[01]\r?\n")
_REQUEST_START = re.compile(rb"[A-Z]{1,16}( ([/*h][^\r\n]*\r?)?)?")
_HOST = re.compile(rb"\nhost:[ \t]*(\S+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Greeting:
    """`host` is the canonical SNI or Host, and `protocols` the ALPN offer."""

    kind: Literal["tls", "http", "other", "silent"]
    host: str | None = None
    protocols: tuple[bytes, ...] = ()


async def peek(connection: socket.socket, seconds: float) -> Greeting:
    seen = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while len(seen) < _LONGEST:
                await _readable(connection)
                data = connection.recv(_LONGEST, socket.MSG_PEEK)
                if len(data) == len(seen):
                    break
                seen = data
                if greeting := parse(seen):
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
                    return greeting
                # Peeked bytes stay readable, so ask to be woken only by more.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(seen) + 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    return Greeting("other" if seen else "silent")


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection.fileno())


def parse(data: bytes) -> Greeting | None:
    """None means that it takes more bytes to tell."""
    try:
        return _tls(data) if data.startswith(_HANDSHAKE) else _http(data)
    except ValueError:
        return Greeting("other")


def _http(data: bytes) -> Greeting | None:
    if not _REQUEST_LINE.match(data):
        if not _REQUEST_START.fullmatch(data):
            return Greeting("other")
        return Greeting("http") if len(data) >= _LONGEST else None
    head, end, _ = data.replace(b"\r", b"").partition(b"\n\n")
    if not end and len(data) < _LONGEST:
        return None
    with suppress(ValueError):
        if host := _HOST.search(head):
            return Greeting("http", split_authority(host[1].decode("ascii"))[0])
    return Greeting("http")


def _tls(data: bytes) -> Greeting | None:
    # A hello may be cut into several records, which is a known way to hide its name from a filter.
    message = b""
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        if len(data) < 5 or len(data) < 5 + int.from_bytes(data[3:5]):
            return None
        fragment, rest = _field(data[3:], 2)
        if not data.startswith(_HANDSHAKE) or not fragment:
            raise ValueError("not a handshake")
        message, data = message + fragment, rest
    if message[0] != 1:
        raise ValueError("not a client's hello")
    rest = _field(message[1:], 3)[0][34:]
    for width in (1, 2, 1):  # The session, the ciphers and the compression methods.
        rest = _field(rest, width)[1]
    extensions = _extensions(_field(rest, 2)[0] if rest else b"")
    host = None
    if _SERVER_NAME in extensions:
        host = canonical_host(_field(extensions[_SERVER_NAME][3:], 2)[0].decode("ascii"))
    protocols, offer = [], extensions.get(_ALPN, b"")[2:]
    while offer:
        protocol, offer = _field(offer, 1)
        protocols.append(protocol)
    return Greeting("tls", host, tuple(protocols))


def _extensions(data: bytes) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    while data:
        number = int.from_bytes(data[:2])
        if number in found:
            raise ValueError("a repeated extension")
        found[number], data = _field(data[2:], 2)
    return found


def _field(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A value that follows its length, and what follows the value."""
    end = width + int.from_bytes(data[:width])
    if len(data) < end:
        raise ValueError("a field is cut short")
    return data[width:end], data[end:]
