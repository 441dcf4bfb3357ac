"""System calls that `os` lacks, for the guest's agent and the jail's launcher."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct

# Every guest has the same addresses, from the range reserved for benchmarks, so a restore changes nothing in it.
GATEWAY_ADDRESS = "198.19.255.1"
GUEST_ADDRESS = "198.19.255.2"
GATEWAY_MAC = "06:00:c6:13:ff:01"
GUEST_MAC = "06:00:c6:13:ff:02"
NETMASK = "255.255.255.252"
# In a guest, what runs in this cgroup does not keep its sandbox from being idle.
BACKGROUND_CGROUP = "background"

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOATIME, MS_BIND, MS_MOVE = 1, 2, 4, 1024, 4096, 8192
CLONE_NEWCGROUP, CLONE_NEWUSER, CLONE_NEWNET = 0x02000000, 0x10000000, 0x40000000

_SIOCADDRT, _SIOCSIFFLAGS, _SIOCSIFADDR, _SIOCSIFNETMASK, _SIOCSIFHWADDR = 0x890B, 0x8914, 0x8916, 0x891C, 0x8924

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, subject: str) -> int:
    """Turn a C function's -1 into an OSError about `subject`."""
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
    return result


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    check(libc.mount(source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()), target)


def write_file(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def sync_path(path: str | os.PathLike[str]) -> None:
    """Make a file's contents, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def interface_request(name: str, value: bytes) -> bytes:
    return struct.pack("16s24s", name.encode(), value)


def raise_interface(name: str, address: str | None = None, mac: str | None = None, router: str | None = None) -> None:
    """Configure a network interface and bring it up."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        if mac:
            fcntl.ioctl(handle, _SIOCSIFHWADDR, interface_request(name, b"\1\0" + bytes.fromhex(mac.replace(":", ""))))
        if address:
            fcntl.ioctl(handle, _SIOCSIFADDR, interface_request(name, _socket_address(address)))
            fcntl.ioctl(handle, _SIOCSIFNETMASK, interface_request(name, _socket_address(NETMASK)))
        fcntl.ioctl(handle, _SIOCSIFFLAGS, interface_request(name, struct.pack("H", 1)))
        if router:
            anywhere, up_and_gateway = _socket_address("0.0.0.0"), 3
            route = struct.pack("8x16s16s16sH62x", anywhere, _socket_address(router), anywhere, up_and_gateway)
            fcntl.ioctl(handle, _SIOCADDRT, route)


def _socket_address(address: str) -> bytes:
    return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(address))
