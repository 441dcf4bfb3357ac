"""Write-protection of a VMM's memory that the kernel lifts by itself at the next write. It needs Linux 6.7."""

from __future__ import annotations

import fcntl
import os
import struct
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from podbay.linux import check, libc

_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_WP_ASYNC, _MODE_WP = 1 << 15, 2
_SYS_PIDFD_GETFD = 438


def attach(pid: int, ranges: Iterable[tuple[int, int]], stack: ExitStack) -> int | None:
    """A descriptor for `protect`, or None if the kernel cannot do this. Each range is an address and a length."""
    with suppress(OSError):
        if (number := _find(pid)) is None:
            injector = [sys.executable, "-IS", str(Path(__file__).with_name("injector.py")), str(pid)]
            subprocess.run(injector, start_new_session=True, check=False)
            number = _find(pid)
        if number is not None:
            stack.callback(os.close, process := os.pidfd_open(pid))
            stack.callback(os.close, tracker := check(libc.syscall(_SYS_PIDFD_GETFD, process, number, 0), "tracker"))
            with suppress(OSError):  # it is set up once, and an earlier capture may have done so
                fcntl.ioctl(tracker, _UFFDIO_API, struct.pack("3Q", 0xAA, _WP_ASYNC, 0))
            for address, length in ranges:
                fcntl.ioctl(tracker, _UFFDIO_REGISTER, struct.pack("4Q", address, length, _MODE_WP, 0))
            return tracker
    return None


def protect(tracker: int, address: int, length: int) -> None:
    fcntl.ioctl(tracker, _UFFDIO_WRITEPROTECT, struct.pack("3Q", address, length, 1))


def _find(pid: int) -> int | None:
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(entry) == "anon_inode:[userfaultfd]":
                return int(entry.name)
    return None
