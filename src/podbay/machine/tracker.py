"""Write-protection of a VMM's memory that the kernel lifts by itself at the next write. It needs Linux 6.7."""

from __future__ import annotations

import fcntl
import os
import struct
import subprocess
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from podbay.linux import check, libc

_UFFDIO_API, _UFFDIO_REGISTER, _PAGEMAP_SCAN = 0xC018AA3F, 0xC020AA00, 0xC0606610
_WP_ASYNC, _MODE_WP = 1 << 15, 2
_WRITTEN, _OF_FILE, _PRESENT, _SWAPPED = 2, 4, 8, 16
_PROTECT_MATCHING = 3  # and fail if the range is not tracked
_REGIONS = 4096
_SYS_PIDFD_GETFD = 438


def attach(pid: int, ranges: Iterable[tuple[int, int]], stack: ExitStack) -> bool:
    """Returns whether the kernel can do this. Each range is an address and a length."""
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
            return True
    return False


def take(pagemap: int, address: int, length: int, *, everything: bool, exact: bool) -> Iterator[tuple[int, int]]:
    """The start and end of each run of pages that were written, which are protected in the same step.

    A page of the file that was first read since the last call also counts, unless `exact` is set. Telling the two apart
    makes the kernel look up every page that is mapped, which can take 40 ms for each GiB.
    """
    regions, end = array("Q", bytes(_REGIONS * 24)), address + length
    # No kind is inverted; the kind that a page has to be; those that it has to be one of; and those to report.
    kinds = (0, 0 if everything else _WRITTEN, _PRESENT | _SWAPPED, _OF_FILE if exact else 0)
    while address < end:
        scan = array("Q", (96, _PROTECT_MATCHING, address, end, 0, regions.buffer_info()[0], _REGIONS, 0, *kinds))
        count = fcntl.ioctl(pagemap, _PAGEMAP_SCAN, scan)
        yield from ((regions[at], regions[at + 1]) for at in range(0, 3 * count, 3) if not regions[at + 2])
        address = scan[4]


def _find(pid: int) -> int | None:
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(entry) == "anon_inode:[userfaultfd]":
                return int(entry.name)
    return None
