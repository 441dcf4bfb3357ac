"""Which addresses are closed to sandboxes.

The table is explicit because `ipaddress.is_global` is true of NAT64, 6to4 and multicast addresses, and changes
between Python releases. Documentation ranges are left out: they reach nothing internal.
"""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv6Network, ip_network

from podbay.gateway.names import Address, Network

_RANGES = {
    "unspecified": ["0.0.0.0/8", "::/128"],
    "loopback": ["127.0.0.0/8", "::1/128"],
    # These two lie inside ranges that operators open whole, and some clouds put credentials behind them.
    "metadata": ["100.100.100.200/32", "fd00:ec2::/32", "168.63.129.16/32"],
    "private": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10"],
    "link-local": ["169.254.0.0/16", "fe80::/10"],
    "multicast": ["224.0.0.0/4", "ff00::/8"],
    "reserved": ["192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4"],
    "translated": ["::/96", "::ffff:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/23", "2002::/16"],
}
_TABLE = [(ip_network(network), kind) for kind, networks in _RANGES.items() for network in networks]
_GLOBAL_IPV6 = IPv6Network("2000::/3")


def _closed_range(address: Address) -> tuple[Network, str] | None:
    for network, kind in _TABLE:
        if address in network:
            return network, kind
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return ip_network(address), "reserved"
    return None


def classify(address: Address, *, own: bool = False) -> str | None:
    """Why an address is closed, or None if it is public. `own` says that it belongs to the host."""
    closed = _closed_range(address)
    kind = closed[1] if closed else None
    return "host" if own and kind != "loopback" else kind


def opened(address: Address, networks: Iterable[Network], *, own: bool = False) -> bool:
    """Whether the operator's `private_networks` open a closed address.

    A wide entry opens private ranges only. Loopback, link-local and the rest need an entry that lies inside that
    range, and an address of the host needs an entry of its own, so that none is opened as a side effect.
    """
    entries = [network for network in networks if address in network]
    kind, closed = classify(address, own=own), _closed_range(address)
    if kind == "host" or closed is None:
        return any(entry.num_addresses == 1 for entry in entries)
    return any(kind == "private" or entry.prefixlen >= closed[0].prefixlen for entry in entries)
