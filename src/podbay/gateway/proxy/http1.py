"""HTTP/1.1 on a wire. llhttp parses each head, and every message is written anew, never passed on as it came."""

from __future__ import annotations

import re
from typing import TypeVar

import httptools

from podbay.gateway.headers import NAME, VALUE, Headers
from podbay.gateway.proxy.fairness import QUANTUM
from podbay.gateway.proxy.messages import Body, Fields, Malformed
from podbay.gateway.proxy.wire import Wire

LONGEST_HEAD = 64 * 1024

_MOST_HEADERS = 256
_HEAD_COST = QUANTUM // 16
_CHUNKS_AT_ONCE = 256
_LONGEST_CHUNK_LINE = 1024
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,15})(?:[ \t]*;[\t\x20-\x7e]*)?\r\n")
_BARE_NEWLINE = re.compile(rb"(?<!\r)\n")
_Parser = TypeVar("_Parser", httptools.HttpRequestParser, httptools.HttpResponseParser)


class Head:
    """Collects what llhttp finds."""

    def __init__(self) -> None:
        self.target = b""
        self.headers: Headers = []
        self.complete = False

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.complete = True


async def read_head(wire: Wire, kind: type[_Parser], start: bytes) -> tuple[_Parser, Head]:
    """Parse the head that begins with `start`, and leave what follows it on the wire."""
    data, searched = start, 0
    while (end := data.find(b"\r\n\r\n", searched, LONGEST_HEAD)) < 0:
        if len(data) >= LONGEST_HEAD:
            raise Malformed(f"the head is longer than {LONGEST_HEAD} bytes")
        if _BARE_NEWLINE.search(data, searched):
            raise Malformed("a line of the head does not end with CRLF")
        searched = max(0, len(data) - 3)
        data += await _more(wire)
    wire.unread(data[end + 4 :])
    if data.count(b"\n", 0, end) > _MOST_HEADERS:
        raise Malformed(f"there are more than {_MOST_HEADERS} headers")
    await wire.share.spend(_HEAD_COST)
    head = Head()
    parser = kind(head)
    try:
        parser.feed_data(data[: end + 4])
    except httptools.HttpParserUpgrade:
        pass  # The headers say as much.
    except httptools.HttpParserError:
        head.complete = False
    if not head.complete or parser.get_http_version() not in ("1.0", "1.1"):
        raise Malformed("the head is not valid HTTP/1.1")
    return parser, head


def persists(version: str, fields: Fields) -> bool:
    return version == "1.1" and b"close" not in fields.tokens(b"connection")


def encode(first_line: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([first_line, *map(b": ".join, headers), b"\r\n"])


def framing(length: int | None, chunked: bool) -> Headers:
    if chunked:
        return [(b"Transfer-Encoding", b"chunked")]
    return [] if length is None else [(b"Content-Length", b"%d" % length)]


async def write_body(wire: Wire, body: Body, chunked: bool, *, trailers: bool, head: bytes = b"") -> None:
    """`head` leaves with the first bytes: one packet is much cheaper than two for an emulated guest."""
    while data := await body.read():
        wire.write(b"%b%x\r\n%b\r\n" % (head, len(data), data) if chunked else head + data)
        head = b""
        await wire.drain()
    if last := head + (encode(b"0", body.trailers if trailers else []) if chunked else b""):
        wire.write(last)


class Incoming:
    """A body on a wire: chunked, of a given length, or ended by the connection's end."""

    def __init__(self, wire: Wire, length: int | None, chunked: bool) -> None:
        self.trailers: Headers = []
        self.done = False
        self._wire, self._chunked = wire, chunked
        self._left = length or 0
        self._endless = length is None and not chunked
        self._pending = b""
        self._after_chunk = self._last = False

    async def read(self) -> bytes:
        if self.done:
            return b""
        if self._endless:
            return await self._wire.read()
        if self._chunked:
            return await self._read_chunks()
        data = await _more(self._wire)
        if len(data) > self._left:
            self._wire.unread(data[self._left :])
            data = data[: self._left]
        self._left -= len(data)
        self.done = not self._left
        return data

    async def _read_chunks(self) -> bytes:
        while not self._last:
            pieces = self._decode(self._pending + await _more(self._wire))
            if pieces:
                await self._wire.share.spend(len(pieces) * QUANTUM // _CHUNKS_AT_ONCE)
                return b"".join(pieces)
        while (end := self._pending.find(b"\r\n\r\n", 0, LONGEST_HEAD)) < 0:
            if len(self._pending) >= LONGEST_HEAD:
                raise Malformed("the trailers are too long")
            self._pending += await _more(self._wire)
        self._wire.unread(self._pending[end + 4 :])
        self.trailers = Fields([_trailer(line) for line in self._pending[:end].split(b"\r\n")[1:]]).passed
        self.done = True
        return b""

    def _decode(self, data: bytes) -> list[bytes]:
        """The contents of the chunks in `data`. A cut line stays pending, and the rest goes back on the wire."""
        pieces: list[bytes] = []
        at, self._pending = 0, b""
        while at < len(data) and len(pieces) < _CHUNKS_AT_ONCE:
            if self._left:
                pieces.append(data[at : at + self._left])
                at += len(pieces[-1])
                self._left -= len(pieces[-1])
                continue
            start = at + 2 * self._after_chunk
            line = _CHUNK_LINE.match(data, start, start + _LONGEST_CHUNK_LINE)
            if not b"\r\n".startswith(data[at:start]):
                raise Malformed("a chunk is longer than it says")
            if not line:
                if len(data) - start >= _LONGEST_CHUNK_LINE or data.find(b"\n", start) >= 0:
                    raise Malformed("a chunk's size is not valid")
                self._pending = data[at:]
                return pieces
            at, self._left, self._after_chunk = line.end(), int(line[1], 16), True
            if not self._left:
                self._last, self._pending = True, data[at - 2 :]
                return pieces
        self._wire.unread(data[at:])
        return pieces


def _trailer(line: bytes) -> tuple[bytes, bytes]:
    name, colon, value = line.partition(b":")
    if not (colon and NAME.fullmatch(name) and VALUE.fullmatch(value)):
        raise Malformed("a trailer is not valid")
    return name, value.strip()


async def _more(wire: Wire) -> bytes:
    if data := await wire.read():
        return data
    raise Malformed("the connection ended in the middle of a message")
