"""The operator's `no_proxy` list: names with their subdomains, addresses, ranges and `*`, with optional ports."""

from __future__ import annotations

from contextlib import suppress
from ipaddress import ip_network

from podbay.gateway.names import Network, literal, split_authority


class Bypass:
    """The list usually comes from the environment, where other tools skip what they cannot read. So does this."""

    def __init__(self, text: str) -> None:
        entries = text.replace(",", " ").split()
        self._all = "*" in entries
        self._networks: list[Network] = []
        self._names: list[tuple[str, int | None]] = []
        for entry in entries:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                with suppress(ValueError):
                    self._names.append(split_authority(entry.lstrip("*.")))

    def covers(self, host: str, port: int) -> bool:
        address = literal(host)
        if self._all or (address is not None and any(address in network for network in self._networks)):
            return True
        return any(only in (None, port) and f".{host}".endswith(f".{name}") for name, only in self._names)
