"""Serves a guest that speaks HTTP/1.1."""

from __future__ import annotations

import math
import re
import time
from http import HTTPStatus

import httptools

from podbay.gateway.proxy import http1
from podbay.gateway.proxy.exchange import Visit, exchange
from podbay.gateway.proxy.messages import Fields, Malformed, Request, Response, has_body
from podbay.gateway.proxy.wire import Wire

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_ABSOLUTE = re.compile(r"https?://([^/?]*)(/.*)", re.IGNORECASE)
_LINGER_SECONDS = 5
# Some clients offer these with every request. They are left out, and the client carries on in HTTP/1.1.
_DECLINED = (b"h2c", b"tls/")


async def serve_http1(visit: Visit) -> None:
    wire = visit.wire
    while start := await wire.read():
        wire.deadline = time.monotonic() + visit.station.limits.head_seconds
        turn = _Turn(wire)
        try:
            request = await turn.read_request(start)
        except Malformed as error:
            await turn.reply(visit.malformed(error))
            return
        wire.deadline = math.inf
        await exchange(visit, request, turn.reply)
        if not await turn.finish():
            return


class _Upload(http1.Incoming):
    """`withheld` is true while the guest waits to be asked for the body."""

    withheld = broken = False

    async def read(self) -> bytes:
        if self.withheld:
            self.withheld = False
            self._wire.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            return await super().read()
        except Malformed:
            self.broken = True
            raise


class _Turn:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._method, self._version = "", "1.1"
        self._persists = False
        self._upload: _Upload | None = None

    async def read_request(self, start: bytes) -> Request:
        parser, head = await http1.read_head(self._wire, httptools.HttpRequestParser, start)
        fields = Fields(head.headers)
        self._method, self._version = parser.get_method().decode(), parser.get_http_version()
        authority, target = (fields.single(b"host") or b"").decode("latin-1"), head.target.decode("latin-1")
        if absolute := _ABSOLUTE.fullmatch(target):
            if absolute[1].lower() != authority.lower():
                raise Malformed("the URL and the Host header name different hosts")
            target = absolute[2]
        length, chunked = fields.length(), fields.chunked()
        if length or chunked:
            self._upload = _Upload(self._wire, length, chunked)
            self._upload.withheld = b"100-continue" in fields.tokens(b"expect")
        upgrade = b",".join(offer for offer in fields.tokens(b"upgrade") if not offer.startswith(_DECLINED)) or None
        self._persists = http1.persists(self._version, fields) and self._method != "CONNECT"
        trailers = b"trailers" in fields.tokens(b"te")
        return Request(self._method, authority, target, fields.passed, length, self._upload, upgrade, trailers)

    async def reply(self, response: Response) -> None:
        wire, body, length = self._wire, response.body, response.length
        if body is None and has_body(self._method, response.status):
            length = 0
        chunked = body is not None and length is None and self._version == "1.1"
        headers = response.headers + http1.framing(length, chunked)
        if self._upload and (self._upload.withheld or self._upload.broken):
            self._upload, self._persists = None, False
        if response.status == 101:
            headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
            self._persists = False
        elif not self._persists:
            headers.append((b"Connection", b"close"))
        head = http1.encode(b"HTTP/1.1 %d %b" % (response.status, _PHRASES.get(response.status, b"")), headers)
        if body is None or not response.prompt:
            wire.write(head)
            head = b""
        if body:
            await http1.write_body(wire, body, chunked, trailers=True, head=head)
        await wire.drain()

    async def finish(self) -> bool:
        """Whether another request may follow."""
        if self._upload and self._upload.broken:
            return False
        if self._upload and not self._upload.done:
            # Closing on unread bytes sends a reset, which can overtake the answer that explains the refusal.
            self._wire.deadline = time.monotonic() + _LINGER_SECONDS
            while await self._upload.read():
                pass
            self._wire.deadline = math.inf
        return self._persists
