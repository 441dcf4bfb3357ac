"""Asks the kernel whether an address is the host's own. A list made at start would miss those added later."""

from __future__ import annotations

import socket
import struct

from podbay.gateway.names import Address

_RTM_NEWROUTE, _RTM_GETROUTE, _NLM_F_REQUEST, _RTA_DST = 24, 26, 1, 1
_RTN_UNICAST = 1
_HEADER = struct.Struct("IHHII")
_ROUTE = struct.Struct("BBBBBBBBI")


def is_own(address: Address) -> bool:
    """True of local, broadcast and anycast routes. With no route at all, a dial fails by itself."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    body = _ROUTE.pack(family, address.max_prefixlen, 0, 0, 0, 0, 0, 0, 0)
    body += struct.pack("HH", 4 + len(address.packed), _RTA_DST) + address.packed
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(body), _RTM_GETROUTE, _NLM_F_REQUEST, 1, 0) + body)
        reply = kernel.recv(4096)
    if _HEADER.unpack_from(reply)[1] != _RTM_NEWROUTE:
        return False
    return bool(_ROUTE.unpack_from(reply, _HEADER.size)[7] != _RTN_UNICAST)
