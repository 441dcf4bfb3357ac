"""Serves a guest that speaks HTTP/2."""

from __future__ import annotations

from functools import partial

from h2.errors import ErrorCodes

from podbay.gateway.decisions import Decision, Reason
from podbay.gateway.proxy import http1
from podbay.gateway.proxy.exchange import Visit, exchange
from podbay.gateway.proxy.http2 import Session, Stream
from podbay.gateway.proxy.messages import Malformed, Request, Response
from podbay.gateway.proxy.tasks import Tasks

_WINDOW = 256 * 1024


async def serve_http2(visit: Visit) -> None:
    tasks, station = Tasks(), visit.station

    def release(stream: Stream) -> None:
        station.streams -= 1
        stream.close(ErrorCodes.INTERNAL_ERROR)

    def accept(stream: Stream) -> None:
        # A stream that only waits its turn holds its head, and each connection can open a hundred.
        if station.streams >= station.limits.requests:
            detail = f"the sandbox already has {station.streams} HTTP/2 streams open"
            station.record(Decision("http", Reason.LIMIT, visit.site.host or "", visit.site.port, detail=detail))
            stream.close(ErrorCodes.REFUSED_STREAM)
            return
        station.streams += 1
        task = tasks.start(_serve(visit, stream))
        stream.on_failure = task.cancel
        # Not a `finally`: a stream that is reset at once cancels the task before its first line.
        task.add_done_callback(lambda _: release(stream))

    try:
        await Session(visit.wire, _WINDOW, 8 * _WINDOW, accept).run()
    except Malformed as error:
        visit.malformed(error)
    finally:
        tasks.cancel()


async def _serve(visit: Visit, stream: Stream) -> None:
    try:
        request = await _read_request(stream)
    except Malformed as error:
        await _reply(stream, visit.malformed(error))
    else:
        await exchange(visit, request, partial(_reply, stream))
    stream.close(ErrorCodes.NO_ERROR)


async def _read_request(stream: Stream) -> Request:
    pseudo, fields = await stream.read_head()
    if stream.bodiless and stream.length:
        raise Malformed("the body is not as long as its content-length")
    # h2 has already refused a Host header that differs from :authority.
    authority = pseudo.get(b":authority") or fields.single(b"host") or b""
    method, target = (pseudo.get(name, b"").decode("latin-1") for name in (b":method", b":path"))
    body = None if stream.bodiless else stream
    trailers = b"trailers" in fields.tokens(b"te")
    return Request(method, authority.decode("latin-1"), target, fields.passed, stream.length, body, None, trailers)


async def _reply(stream: Stream, response: Response) -> None:
    head = [(b":status", b"%d" % response.status), *response.headers, *http1.framing(response.length, False)]
    stream.send_head(head, last=response.body is None)
    if response.body:
        await stream.send_body(response.body, trailers=True)
