"""Makes one restore of a saved machine different from every other."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from contextlib import suppress

from podbay import linux
from podbay.guest.link import Stream
from podbay.wire import Json

_RNDADDENTROPY, _RNDRESEEDCRNG = 0x40085203, 0x5207
_BOOT_ID = "/run/.boot_id"
_BLANK_NAME = "podbay-000000000000"
_FIRST_FILES = {
    "/etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t{_BLANK_NAME}\n",
    "/etc/hostname": f"{_BLANK_NAME}\n",
    "/etc/machine-id": "0" * 32 + "\n",
    "/etc/resolv.conf": f"nameserver {linux.GATEWAY_ADDRESS}\n",
}

_random: list[int] = []


def prepare(first_boot: bool) -> None:
    """Do at boot all that can be shared, so that a restore only overwrites a few bytes."""
    _random.append(os.open("/dev/urandom", os.O_WRONLY))
    linux.write_file(_BOOT_ID, "")
    linux.mount(_BOOT_ID, "/proc/sys/kernel/random/boot_id", flags=linux.MS_BIND)
    for path, text in _FIRST_FILES.items() if first_boot else ():
        with suppress(FileNotFoundError):
            os.unlink(path)
        linux.write_file(path, text)
    if first_boot and not os.path.lexists("/tmp"):
        os.mkdir("/tmp")
        os.chmod("/tmp", 0o1777)
    socket.sethostname(_BLANK_NAME)
    with suppress(OSError, ValueError), open("/etc/hostname") as name:
        socket.sethostname(name.read(64).strip() or _BLANK_NAME)


def identify(stream: Stream, request: Json) -> Json:
    """Take a seed, and whichever of a host name, a machine id and a boot id are given."""
    # Writing to /dev/urandom only stirs the input pool. The generator that programs read from changes at a reseed.
    seed = bytes.fromhex(request["seed"])
    fcntl.ioctl(_random[0], _RNDADDENTROPY, struct.pack("ii", len(seed) * 8, len(seed)) + seed)
    fcntl.ioctl(_random[0], _RNDRESEEDCRNG)
    if "hostname" in request:
        old, new = (os.uname().nodename or _BLANK_NAME).encode(), request["hostname"].encode()
        socket.sethostname(request["hostname"])
        _overwrite("/etc/hosts", old, new)
        _overwrite("/etc/hostname", old, new)
    for name, path in (("machine_id", "/etc/machine-id"), ("boot_id", _BOOT_ID)):
        if name in request:
            _overwrite(path, None, request[name].encode() + b"\n")
    return {}


def _overwrite(path: str, old: bytes | None, new: bytes) -> None:
    """Change a file in place, which needs no free space. One that its owner removed stays removed."""
    with suppress(FileNotFoundError), open(path, "r+b", buffering=0) as file:
        before = file.readall()
        after = new if old is None else before.replace(old, new)
        os.pwrite(file.fileno(), after, 0)
        if len(after) < len(before):
            file.truncate(len(after))
