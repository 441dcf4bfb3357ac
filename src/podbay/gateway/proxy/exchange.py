"""One request from a guest, from its judging to the end of its response."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass

from podbay.gateway.decisions import Decision, Reason, Refusal
from podbay.gateway.headers import values
from podbay.gateway.proxy.dialer import Target
from podbay.gateway.proxy.masking import WebSocket, mask_response
from podbay.gateway.proxy.messages import Malformed, Reply, Request, Response, Text
from podbay.gateway.proxy.relay import relay
from podbay.gateway.proxy.screening import Screening, Site
from podbay.gateway.proxy.station import Grant, Station
from podbay.gateway.proxy.wire import Wire
from podbay.gateway.scrubber import Scrubber

_GRPC_STATUS = {400: b"13", 403: b"7", 502: b"14"}


@dataclass(frozen=True, slots=True)
class Visit:
    """A guest's inspected connection. `protocols` is what origins are offered, and `cut` ends it at once."""

    station: Station
    site: Site
    wire: Wire
    protocols: tuple[str, ...]
    cut: Callable[[], None]

    def malformed(self, error: Malformed) -> Response:
        subject = Decision("http", Reason.MALFORMED, self.site.host or "", self.site.port)
        return _explain(self.station.refuse(subject, Refusal(Reason.MALFORMED, str(error))), None)


async def exchange(visit: Visit, request: Request, reply: Reply) -> None:
    """Raises OSError if a response that has begun cannot be finished."""
    station, screening = visit.station, Screening(visit.site, request)
    try:
        async with station.requests:
            screening.admit(station.judge)
            with Grant(station, screening.subject, screening.review, visit.cut) as grant:
                await _forward(visit, request, screening, grant, reply)
    except Refusal as refusal:
        await reply(_explain(station.refuse(screening.subject, refusal), request))


async def _forward(visit: Visit, request: Request, screening: Screening, grant: Grant, reply: Reply) -> None:
    station, call = visit.station, None
    target = Target(screening.subject.host, visit.site.port, visit.protocols)
    scrubber = Scrubber(station.needles(screening.masked).union(screening.renderings)) if screening.masked else None
    try:
        try:
            response, call = await station.pool.send(target, request, grant.check, grant.use)
            if scrubber:
                mask_response(response, scrubber, station.share)
        except Malformed as error:
            raise Refusal(Reason.BAD_RESPONSE, f"the origin's response cannot be passed on: {error}") from None
        except OSError:
            raise Refusal(Reason.BAD_RESPONSE, "the connection ended before the origin answered") from None
        await reply(response)
        if response.status == 101:
            await relay(visit.wire, call.link.wire, WebSocket(scrubber) if scrubber else None)
    finally:
        if call:
            call.end()


def _explain(decision: Decision, request: Request | None) -> Response:
    """An answer that a person, an agent or a gRPC client can act on."""
    status = 502 if decision.reason.failure else 400 if decision.reason is Reason.MALFORMED else 403
    text = f"Podbay {'could not complete' if status == 502 else 'refused'} {decision.target}: {decision.detail}."
    if permit := decision.permit:
        text += f" This would permit it: --allow {shlex.quote(permit)}"
    headers = [(b"X-Podbay-Reason", decision.reason.encode())]
    if request and any(kind.startswith(b"application/grpc") for kind in values(request.headers, b"content-type")):
        message = text.replace("%", "%25").encode()
        headers += [(b"grpc-status", _GRPC_STATUS[status]), (b"grpc-message", message)]
        return Response(200, [*headers, (b"Content-Type", b"application/grpc")])
    body = f"{text}\n".encode()
    headers.append((b"Content-Type", b"text/plain; charset=utf-8"))
    return Response(
        status, headers, len(body), None if request and request.method == "HEAD" else Text(body), prompt=True
    )
