"""One sandbox's connections to origins. They are never shared: some origins tie a login to a connection."""

from __future__ import annotations

import time
from collections.abc import Callable

from podbay.gateway.decisions import Reason, Refusal
from podbay.gateway.judge import Route
from podbay.gateway.proxy.dialer import EITHER, HTTP1, Check, Dialer, Target
from podbay.gateway.proxy.fairness import Share
from podbay.gateway.proxy.http2 import Refused
from podbay.gateway.proxy.messages import Request, Response
from podbay.gateway.proxy.upstreams import Call, Http1, Http2

_IDLE_SECONDS = 30
_MOST_IDLE = 64
_REPEATABLE = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})

Use = Callable[[Route, Callable[[], None]], None]


class Pool:
    def __init__(self, dialer: Dialer, share: Share) -> None:
        self._dialer, self._share = dialer, share
        self._closed = False
        self._open: dict[Target, list[Http1 | Http2]] = {}

    async def protocol(self, host: str, port: int, check: Check) -> str:
        """The version of HTTP that the origin prefers. The connection that tells is kept for the first request."""
        target = Target(host, port, EITHER)
        known = self._open.get(target)
        upstream = known[-1] if known else await self._dial(target, check)
        return "h2" if isinstance(upstream, Http2) else "http/1.1"

    async def send(self, target: Target, request: Request, check: Check, use: Use) -> tuple[Response, Call]:
        """`check` is asked before a dial, and `use` before each sending. The caller ends the call.

        Raises Refusal if the origin is not reached, and OSError if it then fails.
        """
        upstream = self._spare(target)
        while True:
            reused = upstream is not None
            upstream = upstream or await self._dial(target, check)
            call = Call(upstream.link)
            use(upstream.link.route, call.end)
            try:
                return await upstream.send(request, call), call
            except BaseException as error:
                call.end()
                if call.bad_body and isinstance(error, OSError):
                    raise Refusal(Reason.MALFORMED, str(call.bad_body)) from None
                # An origin may close a kept connection just as a request sets out.
                harmless = isinstance(error, Refused) or (isinstance(error, OSError) and request.method in _REPEATABLE)
                if not (harmless and reused and request.body is None and not call.answered):
                    raise
                upstream = None

    def sweep(self) -> None:
        oldest, idle = time.monotonic() - _IDLE_SECONDS, 0
        for key, upstreams in reversed(list(self._open.items())):
            for upstream in [each for each in reversed(upstreams) if not each.busy]:
                idle += upstream.has_room
                if not upstream.has_room or upstream.rested < oldest or idle > _MOST_IDLE:
                    upstream.close()
                    upstreams.remove(upstream)
            if not upstreams:
                del self._open[key]

    def close(self) -> None:
        self._closed = True
        while self._open:
            for upstream in self._open.popitem()[1]:
                upstream.close()

    def _spare(self, target: Target) -> Http1 | Http2 | None:
        candidates = self._open.get(target, [])
        if target.protocols == HTTP1:
            # Never the other way round: gRPC must not be sent over HTTP/1.1 to an origin that has HTTP/2.
            offered_both = self._open.get(Target(target.host, target.port, EITHER), ())
            candidates = candidates + [each for each in offered_both if isinstance(each, Http1)]
        return next((upstream for upstream in reversed(candidates) if upstream.has_room), None)

    async def _dial(self, target: Target, check: Check) -> Http1 | Http2:
        link = await self._dialer.dial(target, check, self._share)
        if self._closed:
            link.wire.abort()
            raise ConnectionAbortedError
        tls = link.wire.transport.get_extra_info("ssl_object")
        upstream = Http2(link) if tls and tls.selected_alpn_protocol() == "h2" else Http1(link)
        self._open.setdefault(target, []).append(upstream)
        return upstream
