"""The network that a run lives in. Its one interface is loopback, so no guard that is broken lets a packet out."""

from __future__ import annotations

import fcntl
import os
import socket
import struct

from podbay import linux
from podbay.errors import FailedPrecondition

HOST = "198.51.100.1"
"""An address that the gateway would take for a public one, were it not this host's own."""

_CLONE_NEWIPC = 0x08000000
_SIOCSIFNETMASK = 0x891C


def enter() -> None:
    """Move this process, which must have one thread, for good. An ordinary user stays who it is."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        flags = linux.CLONE_NEWNET | _CLONE_NEWIPC | (linux.CLONE_NEWUSER if uid else 0)
        linux.check(linux.libc.unshare(flags), "a network namespace")
        if uid:
            for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
                linux.write_file(f"/proc/self/{name}", text)
        linux.raise_interface("lo")
        linux.raise_interface("lo:host", HOST)
        # The gateway's address and its made-up ones. Should it ever dial one of those, a canary answers.
        linux.raise_interface("lo:made-up", linux.GATEWAY_ADDRESS)
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            mask = struct.pack("H2x4s", socket.AF_INET, socket.inet_aton("255.254.0.0"))
            fcntl.ioctl(handle, _SIOCSIFNETMASK, linux.interface_request("lo:made-up", mask))
    except OSError as error:
        raise FailedPrecondition(
            f"the checks need a network of their own: {error}. `podbay doctor` says how to mend this"
        ) from None
