"""Requests to a registry. A tenant chooses where they go, so they keep to the addresses that the gateway would."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from podbay import gateway
from podbay.errors import Forbidden, OperationFailed, ServiceUnavailable
from podbay.gateway.addresses import classify, opened
from podbay.gateway.names import literal
from podbay.gateway.proxy.bypass import Bypass
from podbay.gateway.proxy.routes import is_own
from podbay.gateway.settings import parse_proxy

_MOST_REDIRECTS = 5
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=20, sock_read=120)


async def _look_up(host: str) -> list[str]:
    with suppress(OSError, UnicodeError):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [*dict.fromkeys(str(each[4][0]) for each in found)]
    return []


class _Checked(AbstractResolver):
    """Gives the very addresses that were checked. The only other name that it is asked for is the operator's proxy."""

    def __init__(self) -> None:
        self.addresses: dict[str, list[str]] = {}

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        if not (addresses := self.addresses[host] if host in self.addresses else await _look_up(host)):
            raise OSError(None, "the name has no address")
        kinds = {each: socket.AF_INET6 if ":" in each else socket.AF_INET for each in addresses}
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST)
            for address, kind in kinds.items()
        ]

    async def close(self) -> None:
        pass


class Fetcher:
    def __init__(self, settings: gateway.Settings, context: ssl.SSLContext, trusted: str | None) -> None:
        """The host `trusted` is the operator's own choice. It may be at any address, and may speak plain HTTP."""
        self._settings, self._trusted, self._resolver = settings, trusted, _Checked()
        self._pins = {name.lower(): address for name, address in settings.hosts.items()}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=self._resolver, ssl=context, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
            auto_decompress=False,
            read_bufsize=1024 * 1024,
            headers={"User-Agent": "podbay", "Accept-Encoding": "identity"},
        )

    async def close(self) -> None:
        await self._session.close()

    def is_local(self, host: str) -> bool:
        """Whether plain HTTP to it stays on this machine."""
        address = literal(self._pins.get(host, host))
        return host == "localhost" or (address is not None and address.is_loopback)

    async def request(self, method: str, url: URL, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        for _ in range(_MOST_REDIRECTS + 1):
            proxy = await self._admit(url)
            try:
                reply = await self._session.request(method, url, headers=headers, allow_redirects=False, proxy=proxy)
            except aiohttp.ClientConnectorCertificateError as error:
                cause = getattr(error.certificate_error, "verify_message", "")
                raise Forbidden(
                    f"the certificate of {url.host} is not trusted: {cause}; see gateway.ca_files"
                ) from None
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = getattr(getattr(error, "os_error", error), "strerror", None) or type(error).__name__
                raise ServiceUnavailable(f"{url.host} cannot be reached: {cause}") from None
            if reply.status not in (301, 302, 303, 307, 308):
                return reply
            reply.close()
            before, url = url, url.join(URL(reply.headers.get("Location", ""), encoded=True))
            if (url.scheme, url.host, url.port) != (before.scheme, before.host, before.port):
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
        raise OperationFailed("the registry redirects without end")

    async def _admit(self, url: URL) -> str | None:
        """Returns the proxy to go through, if any."""
        host, settings = (url.raw_host or "").lower(), self._settings
        if url.scheme != "https" and not (url.scheme == "http" and (host == self._trusted or self.is_local(host))):
            raise Forbidden(f"the registry leads to {host[:200]} without TLS")
        proxy = settings.https_proxy if url.scheme == "https" else settings.http_proxy
        if host in self._pins or self.is_local(host) or Bypass(settings.no_proxy).covers(host, url.port or 0):
            proxy = None
        addresses = self._resolver.addresses[host] = [self._pins[host]] if host in self._pins else await _look_up(host)
        if host != self._trusted and host not in self._pins:
            for address in map(ip_address, addresses):
                kind = classify(address, own=(own := is_own(address)))
                if kind and not opened(address, map(ip_network, settings.private_networks), own=own):
                    remedy = "templates.mirrors, gateway.hosts or gateway.private_networks"
                    del self._resolver.addresses[host][:]
                    raise Forbidden(f"{host} is at a closed address ({kind}); the operator can open it with {remedy}")
            # Behind a proxy, outside names often resolve only there. Names that it would take for local ones do not go.
            if not addresses and not (
                proxy and "." in host and not host.endswith((".localhost", ".local", ".internal"))
            ):
                raise ServiceUnavailable(f"{host[:200]} cannot be reached: the name has no address")
        return parse_proxy(proxy).geturl() if proxy else None
