"""One TCP connection from a guest: work out what it is for, then answer it, inspect it, tunnel it or drop it."""

from __future__ import annotations

import asyncio
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from podbay.gateway.aliases import is_alias
from podbay.gateway.decisions import Decision, Kind, Reason, Refusal
from podbay.gateway.judge import Judge, Terms, Verdict
from podbay.gateway.proxy import nameserver
from podbay.gateway.proxy.dialer import EITHER, HTTP1, Target
from podbay.gateway.proxy.exchange import Visit
from podbay.gateway.proxy.fairness import QUANTUM
from podbay.gateway.proxy.greeting import Greeting, peek
from podbay.gateway.proxy.guest_http1 import serve_http1
from podbay.gateway.proxy.guest_http2 import serve_http2
from podbay.gateway.proxy.relay import relay
from podbay.gateway.proxy.screening import Site
from podbay.gateway.proxy.station import Grant, Station
from podbay.gateway.proxy.wire import Wire
from podbay.gateway.rules import WEB_PORTS

_SO_ORIGINAL_DST = 80
_DNS_PORT = 53
# A client that waits for its server to speak is refused after this long, on a port where no HTTP is allowed.
_BRIEF_SECONDS = 1.0


class Flow:
    def __init__(self, station: Station, connection: socket.socket) -> None:
        self._station, self._connection = station, connection
        self._wire: Wire | None = None
        self._began = time.monotonic()
        self.cancel: Callable[[], object] = lambda: None

    async def run(self) -> None:
        original = self._connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        self._port, packed = struct.unpack_from("!2xH4s", original)
        self._address = socket.inet_ntoa(packed)
        await self._station.share.spend(QUANTUM)
        if self._port == _DNS_PORT:
            await nameserver.serve_stream(self._station, await self._open())
        else:
            await self._serve()
        if self._wire:
            await self._wire.close()

    def cut(self) -> None:
        if self._wire:
            self._wire.abort()
        self.cancel()

    def close(self) -> None:
        """After `run` has ended, however it did."""
        if self._wire:
            self._wire.abort()
        self._connection.close()

    def sweep(self, now: float) -> None:
        limits, wire = self._station.limits, self._wire
        late = wire is not None and (now > wire.deadline or now > wire.touched + limits.idle_seconds)
        if late or now > self._began + limits.lifetime_seconds:
            self._station.record(Decision("tcp", Reason.LIMIT, detail="a connection was too slow, idle or old"))
            self.cut()

    async def _serve(self) -> None:
        station, port = self._station, self._port
        host = self._dialled_host()
        web = port in WEB_PORTS
        if host:
            terms = station.judge.terms(host, port)
            reason = terms.tunnel().reason
            if reason is Reason.RULE or (reason is Reason.PUBLIC and not web):
                # No waiting for a greeting: in SMTP, MySQL and others the server speaks first.
                refusal = await self._tunnel("tcp", host)
                if refusal is None or refusal.reason.failure:
                    self._note(host, refusal)
                    return
                web = False
            else:
                web = web or terms.reach().reason.allows
        greeting = await peek(self._connection, station.limits.head_seconds if web else _BRIEF_SECONDS)
        if greeting.kind == "http" or (greeting.kind == "tls" and (greeting.host or host)):
            await self._serve_web(greeting, greeting.host or host or self._address)
        elif host is None:
            detail = "the address is not from this sandbox's look-ups; resolve the name again"
            self._note(self._address, Refusal(Reason.UNKNOWN_ADDRESS, detail))
        elif greeting.kind == "other" or not web:
            self._note(host, await self._tunnel("tcp", host))

    def _note(self, host: str, refusal: Refusal | None) -> None:
        if refusal:
            self._station.refuse(Decision("tcp", refusal.reason, host, self._port), refusal)

    def _dialled_host(self) -> str | None:
        if not is_alias(self._address):
            return self._address
        judge = self._station.judge
        names = self._station.lookups.behind(self._address) + judge.named(self._address)
        # Two names can share an alias. One that has a rule for this port is the one meant.
        ruled = (name for name in names if judge.terms(name, self._port).tunnel().reason is Reason.RULE)
        return next(ruled, names[0] if names else None)

    async def _serve_web(self, greeting: Greeting, host: str) -> None:
        tls, named = greeting.kind == "tls", is_alias(self._address)
        site = Site(self._address, self._port, host if tls else None, tls)
        terms = self._station.judge.terms(host, self._port)
        verdict = terms.passage()
        # Plain HTTP to a name is always read: it costs little, and an operator's proxy may take it no other way.
        if verdict.reason.allows and site.agrees(host) and (tls or not named):
            dialled = host if named or verdict.reason is Reason.RULE else self._address
            # After a refusal the connection is opened below, so that its requests can be told why.
            if await self._tunnel("tls", dialled, host) is None:
                return
        if not tls:
            await serve_http1(Visit(self._station, site, await self._open(), (), self.cut))
            return
        protocol = await self._choose_protocol(greeting, site, host)
        try:
            wire = await self._open(self._station.leaves.context(host, protocol))
        except OSError:
            detail = "the TLS handshake failed; a client that pins certificates needs a tcp:// rule"
            self._station.record(Decision("tls", Reason.UNSUPPORTED, host, self._port, detail=detail))
            raise
        serve, offer = (serve_http2, EITHER) if protocol == "h2" else (serve_http1, HTTP1)
        await serve(Visit(self._station, site, wire, offer, self.cut))

    async def _choose_protocol(self, greeting: Greeting, site: Site, host: str) -> str:
        """The one that the client would have agreed with the origin itself, so that nothing needs translating."""
        if b"h2" not in greeting.protocols:
            return "http/1.1"
        if b"http/1.1" not in greeting.protocols:
            return "h2"
        judge = self._station.judge
        verdict = judge.terms(host, self._port).reach()
        if verdict.reason.allows and site.agrees(host):
            self._station.record(Decision("dns", verdict.reason, host, rule=verdict.rule))
            with suppress(Refusal):
                check = partial(judge.check_route, verdict, port=self._port)
                return await self._station.pool.protocol(host, self._port, check)
        # Only a refusal is left to send. A gRPC client that offers both can read it in HTTP/2 alone.
        return "h2"

    async def _tunnel(self, kind: Kind, host: str, claimed: str | None = None) -> Refusal | None:
        """Dial `host` and copy, or say why not, with no byte taken. `claimed`, the SNI or Host, must pass too."""
        station, port = self._station, self._port
        rule = Terms.passage if claimed else Terms.tunnel

        def decide(judge: Judge) -> Verdict:
            if claimed:
                rule(judge.terms(claimed, port)).require()
            return rule(judge.terms(host, port)).require()

        try:
            verdict = decide(station.judge)
            with Grant(
                station, Decision(kind, verdict.reason, host, port, rule=verdict.rule), decide, self.cut
            ) as grant:
                link = await station.dialer.dial(Target(host, port, tunnel=True), grant.check, station.share)
                try:
                    grant.use(link.route, link.wire.abort)
                    await relay(await self._open(), link.wire)
                finally:
                    link.wire.abort()
        except Refusal as refusal:
            return refusal
        return None

    async def _open(self, context: ssl.SSLContext | None = None) -> Wire:
        wire = Wire(self._station.share)
        seconds = self._station.limits.head_seconds if context else None
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: wire, self._connection, ssl=context, ssl_handshake_timeout=seconds
        )
        self._wire, wire.on_lost = wire, self.cancel
        return wire
