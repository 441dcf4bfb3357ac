"""Looks up names that a policy has allowed.

Not `getaddrinfo`: it adds search domains to the name that was checked, and it blocks one of a few shared threads,
which a guest could fill with slow names.
"""

from __future__ import annotations

import io
import time
from collections.abc import Sequence
from contextlib import suppress

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver

from podbay.gateway.names import canonical_host, literal
from podbay.gateway.settings import parse_nameserver

_SECONDS = 5.0
_LONGEST_TTL = 60.0
_FAILURE_TTL = 2.0
_CAPACITY = 4096


class Resolver:
    def __init__(self, nameservers: Sequence[str]) -> None:
        self._chosen = [dns.nameserver.Do53Nameserver(*parse_nameserver(text)) for text in nameservers]
        self._files: tuple[str, str] | None = None
        self._hosts: dict[str, list[str]] = {}
        self._cache: dict[str, tuple[float, list[str]]] = {}

    def configure(self, conf: str, hosts: str) -> None:
        """Take the text of the host's resolv.conf and hosts files."""
        if self._files == (conf, hosts):
            return
        self._files, self._hosts, self._cache = (conf, hosts), _parse_hosts(hosts), {}
        self._client = dns.asyncresolver.Resolver(configure=False)
        if self._chosen:
            self._client.nameservers = self._chosen
        else:
            with suppress(dns.exception.DNSException, ValueError):
                self._client.read_resolv_conf(io.StringIO(conf))

    async def resolve(self, name: str, *, proxied: bool) -> list[str]:
        """Canonical addresses, or none. IPv6 is asked for only when a name has no IPv4."""
        if name in self._hosts:
            return self._hosts[name]
        expiry, addresses = self._cache.get(name, (0.0, []))
        if expiry <= time.monotonic():
            ttl, addresses = await self._ask(name)
            if proxied and not addresses:
                ttl = _LONGEST_TTL  # Behind a proxy that is the usual answer, and it can take seconds to get.
            if len(self._cache) >= _CAPACITY:
                del self._cache[next(iter(self._cache))]
            self._cache[name] = (time.monotonic() + min(ttl, _LONGEST_TTL), addresses)
        return addresses

    async def _ask(self, name: str) -> tuple[float, list[str]]:
        with suppress(dns.exception.DNSException):
            for kind in ("A", "AAAA"):
                found = await self._client.resolve(f"{name}.", kind, raise_on_no_answer=False, lifetime=_SECONDS)
                if found.rrset:
                    return found.expiration - time.time(), [canonical_host(each.address) for each in found.rrset]
        return _FAILURE_TTL, []


def _parse_hosts(text: str) -> dict[str, list[str]]:
    hosts: dict[str, list[str]] = {}
    for line in text.splitlines():
        with suppress(ValueError):
            address, *names = map(canonical_host, line.partition("#")[0].split())
            for name in names if literal(address) is not None else ():
                hosts.setdefault(name, []).append(address)
    return hosts
