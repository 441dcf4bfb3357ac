"""Opens connections to origins: resolve once, class the addresses, and dial the very address that passed."""

from __future__ import annotations

import asyncio
import base64
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote

import httptools

from podbay.gateway.addresses import classify, opened
from podbay.gateway.decisions import Reason, Refusal
from podbay.gateway.headers import Headers
from podbay.gateway.judge import Route
from podbay.gateway.names import canonical_host, join_authority, literal
from podbay.gateway.proxy import http1
from podbay.gateway.proxy.bypass import Bypass
from podbay.gateway.proxy.fairness import Share
from podbay.gateway.proxy.resolver import Resolver
from podbay.gateway.proxy.routes import is_own
from podbay.gateway.proxy.wire import Wire
from podbay.gateway.settings import Settings, parse_proxy

HTTP1: tuple[str, ...] = ("http/1.1",)
EITHER: tuple[str, ...] = ("h2", "http/1.1")

_MOST_ADDRESSES = 4

Check = Callable[[Route], None]


@dataclass(frozen=True, slots=True)
class Target:
    """`protocols` is the ALPN offer for TLS. With none, `tunnel` tells raw TCP from plain HTTP."""

    host: str
    port: int
    protocols: tuple[str, ...] = ()
    tunnel: bool = False


@dataclass(frozen=True, slots=True)
class Link:
    """`proxy_headers` is set when the wire ends at the operator's proxy, which takes absolute URLs."""

    wire: Wire
    route: Route
    proxy_headers: Headers | None = None


class Dialer:
    def __init__(self, settings: Settings, roots: str, resolver: Resolver) -> None:
        self._resolver = resolver
        self._seconds = settings.limits.dial_seconds
        self._pins = {canonical_host(name): canonical_host(address) for name, address in settings.hosts.items()}
        self._private = [ip_network(network) for network in settings.private_networks]
        self._http_proxy = parse_proxy(settings.http_proxy) if settings.http_proxy else None
        self._https_proxy = parse_proxy(settings.https_proxy) if settings.https_proxy else None
        self._bypass = Bypass(settings.no_proxy)
        self._contexts = {offer: _context(roots, offer) for offer in (HTTP1, EITHER)}

    async def dial(self, target: Target, check: Check, share: Share) -> Link:
        """Raises Refusal. `check` is the sandbox's own say on an address."""
        try:
            async with asyncio.timeout(self._seconds):
                return await self._dial(target, check, share)
        except ssl.SSLCertVerificationError as error:
            raise Refusal(Reason.BAD_CERTIFICATE, f"its certificate is not trusted: {error.verify_message}") from None
        except ssl.SSLError:
            raise Refusal(Reason.UNREACHABLE, "the TLS handshake failed") from None
        except OSError as error:
            raise Refusal(Reason.UNREACHABLE, f"the connection failed ({type(error).__name__})") from None

    async def _dial(self, target: Target, check: Check, share: Share) -> Link:
        plain = not (target.protocols or target.tunnel)
        proxy = self._http_proxy if plain else self._https_proxy
        if target.host in self._pins or self._bypass.covers(target.host, target.port):
            proxy = None
        routes = await self._routes(target.host, check, proxied=proxy is not None)
        wire = Wire(share)
        route = await self._connect(wire, await self._proxy_routes(proxy) if proxy else routes, _port(proxy, target))
        try:
            if proxy:
                route = routes[0]
                if proxy.scheme == "https":
                    await self._secure(wire, proxy.hostname or "", HTTP1)
                if plain:
                    return Link(wire, route, _credentials(proxy))
                await _open_tunnel(wire, target, proxy)
            if target.protocols:
                await self._secure(wire, target.host, target.protocols)
        except BaseException:
            wire.abort()
            raise
        return Link(wire, route)

    async def _addresses(self, host: str, *, proxied: bool = False) -> list[str]:
        if host in self._pins:
            return [self._pins[host]]
        return [host] if literal(host) is not None else await self._resolver.resolve(host, proxied=proxied)

    async def _routes(self, host: str, check: Check, *, proxied: bool) -> list[Route]:
        addresses = await self._addresses(host, proxied=proxied)
        if not addresses:
            # Behind a proxy, outside names often resolve only there. Names that it would take for local ones do not go.
            if proxied and "." in host and not host.endswith((".localhost", ".local", ".internal")):
                return [Route(None)]
            raise Refusal(Reason.UNRESOLVED, "the name has no address")
        routes, refusals = [], []
        for address in addresses[:_MOST_ADDRESSES]:
            try:
                route = Route(address) if host in self._pins else self._classed(address)
                check(route)
                routes.append(route)
            except Refusal as refusal:
                refusals.append(refusal)
        # A proxy picks its own address, so all must pass.
        if refusals and (proxied or not routes):
            raise refusals[0]
        return routes

    def _classed(self, text: str) -> Route:
        address = ip_address(text)
        own = is_own(address)
        kind = classify(address, own=own)
        if kind and not opened(address, self._private, own=own):
            raise Refusal(
                Reason.CLOSED_ADDRESS, f"it leads to a closed address ({kind}); only the operator can open it"
            )
        return Route(text, private=kind is not None)

    async def _proxy_routes(self, proxy: SplitResult) -> list[Route]:
        addresses = await self._addresses(canonical_host(proxy.hostname or ""))
        if not addresses:
            raise Refusal(Reason.UNREACHABLE, "the name of the operator's proxy has no address")
        return [Route(address) for address in addresses[:_MOST_ADDRESSES]]

    async def _connect(self, wire: Wire, routes: Sequence[Route], port: int) -> Route:
        *earlier, last = routes
        loop = asyncio.get_running_loop()
        for route in earlier:
            try:
                async with asyncio.timeout(self._seconds / (_MOST_ADDRESSES + 1)):
                    await loop.create_connection(lambda: wire, str(route.address), port)
                return route
            except OSError:
                continue
        await loop.create_connection(lambda: wire, str(last.address), port)
        return last

    async def _secure(self, wire: Wire, host: str, protocols: tuple[str, ...]) -> None:
        if not wire.quiet:
            # Bytes that came before the handshake would later be read as if TLS had vouched for them.
            raise Refusal(Reason.UNREACHABLE, "the peer spoke or hung up before the TLS handshake")
        loop = asyncio.get_running_loop()
        transport = await loop.start_tls(wire.transport, wire, self._contexts[protocols], server_hostname=host)
        if transport is None:
            raise ConnectionResetError
        wire.transport = transport


def _context(roots: str, offer: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(offer)
    if roots:
        context.load_verify_locations(cadata=roots)
    return context


def _port(proxy: SplitResult | None, target: Target) -> int:
    return (proxy.port or (443 if proxy.scheme == "https" else 80)) if proxy else target.port


def _credentials(proxy: SplitResult) -> Headers:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


async def _open_tunnel(wire: Wire, target: Target, proxy: SplitResult) -> None:
    authority = join_authority(target.host, target.port).encode()
    wire.write(http1.encode(b"CONNECT %b HTTP/1.1" % authority, [(b"Host", authority), *_credentials(proxy)]))
    parser, _ = await http1.read_head(wire, httptools.HttpResponseParser, b"")
    if parser.get_status_code() != 200:
        raise Refusal(Reason.UNREACHABLE, f"the operator's proxy answered {parser.get_status_code()}")
