"""Sending a request to an origin, over either version of HTTP."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

import httptools
from h2.errors import ErrorCodes
from hpack import NeverIndexedHeaderTuple

from podbay.gateway.headers import Headers
from podbay.gateway.proxy import http1, http2
from podbay.gateway.proxy.dialer import Link
from podbay.gateway.proxy.frames import MOST_STREAMS
from podbay.gateway.proxy.messages import Body, Fields, Malformed, Request, Response, has_body
from podbay.gateway.proxy.tasks import Tasks

_WINDOW = 1024 * 1024
_MOST_INTERIM = 16


class Call:
    """One request's hold on a connection. `answered` turns true with the first byte of the response.

    The body is sent by a task of its own, because an origin may answer early, and gRPC streams both ways at once.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self.answered = False
        self.bad_body: Malformed | None = None
        self.upload: asyncio.Task[None] | None = None
        self.on_end: Callable[[], None] | None = None

    def upload_failed(self, error: OSError) -> None:
        # Only reading from the guest raises this one; writing to the origin does not.
        if isinstance(error, Malformed):
            self.bad_body = error

    def end(self) -> None:
        if self.upload:
            self.upload.cancel()
        release, self.on_end = self.on_end, None
        if release:
            release()


class Upstream:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.rested = time.monotonic()
        self._tasks = Tasks()

    def close(self) -> None:
        self._tasks.cancel()
        self.link.wire.abort()


class Http1(Upstream):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.busy = False
        self._persists = True
        self._body: http1.Incoming | None = None
        self._sent = False

    @property
    def has_room(self) -> bool:
        return not self.busy and self._persists and self.link.wire.quiet

    async def send(self, request: Request, call: Call) -> Response:
        wire = self.link.wire
        self.busy, self._persists, self._body, self._sent = True, False, None, request.body is None
        call.on_end = self._release
        wire.write(self._head(request))
        if request.body:
            call.upload = self._tasks.start(self._send_body(request.body, call, request.length is None))
        for _ in range(_MOST_INTERIM):
            start = await wire.read()
            call.answered = call.answered or bool(start)
            parser, found = await http1.read_head(wire, httptools.HttpResponseParser, start)
            status = parser.get_status_code()
            if status >= 200 or status == 101:
                return self._response(request, status, parser.get_http_version(), Fields(found.headers))
        raise Malformed("there are too many interim responses")

    def _head(self, request: Request) -> bytes:
        headers = [(b"Host", request.authority.encode()), *request.headers]
        headers += http1.framing(request.length, request.body is not None and request.length is None)
        if request.upgrade:
            headers += [(b"Connection", b"Upgrade"), (b"Upgrade", request.upgrade)]
        elif request.wants_trailers:
            headers += [(b"Connection", b"TE"), (b"TE", b"trailers")]
        target = request.target
        if self.link.proxy_headers is not None:
            target = f"http://{request.authority}{target}"
            headers += self.link.proxy_headers
        return http1.encode(f"{request.method} {target} HTTP/1.1".encode(), headers)

    async def _send_body(self, body: Body, call: Call, chunked: bool) -> None:
        wire = self.link.wire
        try:
            await http1.write_body(wire, body, chunked, trailers=False)
            self._sent = True
        except OSError as error:
            call.upload_failed(error)
            # If the origin hung up, its answer is still to be read. If the guest failed, it must not wait for more.
            if not wire.transport.is_closing():
                wire.abort()

    def _response(self, request: Request, status: int, version: str, fields: Fields) -> Response:
        if status == 101:
            if not request.upgrade or fields.tokens(b"upgrade") != [request.upgrade]:
                raise Malformed("it switched to a protocol that was not asked for")
            return Response(status, fields.passed)
        length, chunked = fields.length(), fields.chunked()
        if has_body(request.method, status) and length != 0:
            self._body = http1.Incoming(self.link.wire, length, chunked)
        self._persists = http1.persists(version, fields)
        return Response(status, fields.passed, length, self._body, prompt=not chunked and not self.link.wire.quiet)

    def _release(self) -> None:
        self.busy, self.rested = False, time.monotonic()
        if not (self._persists and self._sent and (self._body is None or self._body.done)):
            self.close()


class Http2(Upstream):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        # Room for every stream, so that responses which a guest leaves unread cannot stall its others.
        self._session = http2.Session(link.wire, _WINDOW, 2 * MOST_STREAMS * _WINDOW)
        self._tasks.start(self._session.run())

    @property
    def busy(self) -> bool:
        return bool(self._session.streams)

    @property
    def has_room(self) -> bool:
        return self._session.has_room and not self.link.wire.transport.is_closing()

    async def send(self, request: Request, call: Call) -> Response:
        stream = self._session.open(_head(request), last=request.body is None)
        call.on_end = lambda: self._release(stream)
        if request.body:
            call.upload = self._tasks.start(self._send_body(request.body, call, stream))
        pseudo, fields = await stream.read_head()
        call.answered = True
        status = pseudo.get(b":status", b"")
        if len(status) != 3 or not status.isdigit() or int(status) < 200:
            raise Malformed("the status is not valid")
        if not has_body(request.method, int(status)):
            return Response(int(status), fields.passed, stream.length)
        # gRPC tells an early error by headers that end the stream, so no empty body may be added.
        return Response(int(status), fields.passed, stream.length, None if stream.bodiless else stream)

    async def _send_body(self, body: Body, call: Call, stream: http2.Stream) -> None:
        try:
            await stream.send_body(body, trailers=False)
        except OSError as error:
            call.upload_failed(error)
            stream.fail(error)

    def _release(self, stream: http2.Stream) -> None:
        self.rested = time.monotonic()
        stream.close(ErrorCodes.CANCEL)


def _head(request: Request) -> Headers:
    pseudo = {":method": request.method, ":scheme": "https", ":authority": request.authority, ":path": request.target}
    headers = [(name.encode(), value.encode()) for name, value in pseudo.items()]
    # In the HPACK table, a secret could be guessed from the sizes of later requests.
    headers += [NeverIndexedHeaderTuple(*each) for each in request.headers] if request.sensitive else request.headers
    return headers + http1.framing(request.length, False) + [(b"te", b"trailers")] * request.wants_trailers
