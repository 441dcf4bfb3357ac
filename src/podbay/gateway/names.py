"""One spelling for each host, shared by rules, requests and the resolver, so that no two of them read it apart."""

from __future__ import annotations

import ipaddress
import re
import socket
from functools import lru_cache

import idna

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_IPV6 = re.compile(r"[0-9a-fA-F:.]+")
_PORT = re.compile(r"[0-9]{1,5}")
_LONGEST = 253


def canonical_host(text: str) -> str:
    """A lower-case ASCII name with no final dot, or an address in its standard form. Raises ValueError."""
    if len(text) > _LONGEST + 1:
        raise ValueError("the host name is too long")
    return _canonical(text)


@lru_cache(maxsize=4096)
def _canonical(text: str) -> str:
    if ":" in text:
        return _ipv6(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
    if not text.isascii():
        # The built-in codec follows IDNA 2003, which turns "ß" into "ss": another owner's name.
        try:
            text = idna.encode(text, uts46=True).decode()
        except UnicodeError:
            raise ValueError("the host is not a valid international name") from None
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > _LONGEST or not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError("the host is not a valid name")
    if not _NUMBER.fullmatch(labels[-1]):
        return name
    try:
        # C resolvers read 127.1, 0x7f000001 and 017700000001 as addresses, so they have to be judged as addresses.
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError("the host is not a valid address") from None


def _ipv6(text: str) -> str:
    # `ipaddress` accepts a zone, and with it any text: "::1%x.allowed.example".
    if not _IPV6.fullmatch(text):
        raise ValueError("the host is not a valid address")
    address = ipaddress.IPv6Address(text)
    return str(address.ipv4_mapped or address)


@lru_cache(maxsize=4096)
def literal(host: str) -> Address | None:
    """The address that a canonical host spells, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def parse_port(text: str) -> int:
    if not _PORT.fullmatch(text) or not 0 < int(text) < 65536:
        raise ValueError("the port must be a number from 1 to 65535")
    return int(text)


def split_authority(text: str) -> tuple[str, int | None]:
    """The canonical host and the port of `host[:port]`. Raises ValueError."""
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        return canonical_host(text), None
    if ":" in host and not host.startswith("["):
        raise ValueError("an IPv6 address needs brackets")
    return canonical_host(host), parse_port(port)


def join_authority(host: str, port: int | None = None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"
