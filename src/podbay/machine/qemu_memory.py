"""Reads the pages that a QEMU guest has changed, straight from the process.

The guest's memory is a private mapping of a file, so a page that it has written is an anonymous one. That alone only
says what changed since the restore. From Linux 6.7 the pages can also be write-protected in a way that the kernel
undoes by itself at the next write, which says what changed since the last capture, and lets nearly all of the copying
be done while the guest runs.
"""

from __future__ import annotations

import fcntl
import os
import re
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from podbay.errors import OperationFailed
from podbay.linux import check, libc
from podbay.machine.disk import put
from podbay.machine.driver import MIB, Changes, Extent, Pieces

PAGE = 4096
_PRESENT, _SWAPPED, _FILE, _PROTECTED = 0x80, 0x40, 0x20, 0x02  # in the top byte of an entry of pagemap
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_WP_ASYNC, _MODE_WP = 1 << 15, 2
_SYS_PIDFD_GETFD = 438
_RUNS = re.compile(rb"\x01+")
_SMALL_ENOUGH = 512


def _selecting(ignored: int) -> bytes:
    return bytes(bool(flags & (_PRESENT | _SWAPPED)) and not flags & ignored for flags in range(256))


_PRIVATE, _WRITTEN = _selecting(_FILE), _selecting(_FILE | _PROTECTED)


def _mapping(pid: int) -> tuple[int, int]:
    """The address and size of the guest's memory."""
    found = re.search(
        r"^(\w+)-(\w+) rw-p 00000000 .*/memory( \(deleted\))?$", Path(f"/proc/{pid}/maps").read_text(), re.M
    )
    if not found:
        raise OperationFailed("the guest's memory was not found in its VMM")
    return int(found[1], 16), int(found[2], 16) - int(found[1], 16)


def overwrite(pid: int, pieces: Pieces) -> None:
    start, size = _mapping(pid)
    if any(offset + len(data) > size for offset, data in pieces):
        raise OperationFailed("the snapshot has more memory than its VM")
    with open(f"/proc/{pid}/mem", "r+b", 0) as memory:
        put(pieces, memory.fileno(), start)


class Harvest(ExitStack):
    """One capture's pages, in a sparse file that is laid out like the memory. Its methods block."""

    def __init__(self, pid: int, folder: Path, *, everything: bool) -> None:
        super().__init__()
        self._start, size = _mapping(pid)
        self._taken = bytearray(min(size, 2**36) // PAGE)
        self._selection = _PRIVATE if everything else _WRITTEN
        with ExitStack() as stack:
            self._pagemap, self._memory = (
                stack.enter_context(open(f"/proc/{pid}/{name}", "rb", 0)) for name in ("pagemap", "mem")
            )
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))
            self._tracker = self._track(pid, stack)
            self.push(stack.pop_all())

    def _track(self, pid: int, stack: ExitStack) -> int | None:
        with suppress(OSError, StopIteration):
            if _find_tracker(pid) is None:
                injector = [sys.executable, "-IS", str(Path(__file__).with_name("injector.py")), str(pid)]
                subprocess.run(injector, start_new_session=True, check=False)
            if (number := _find_tracker(pid)) is not None:
                stack.callback(os.close, process := os.pidfd_open(pid))
                stack.callback(
                    os.close, tracker := check(libc.syscall(_SYS_PIDFD_GETFD, process, number, 0), "tracker")
                )
                with suppress(OSError):  # it is set up once, and an earlier capture may have done so
                    fcntl.ioctl(tracker, _UFFDIO_API, struct.pack("3Q", 0xAA, _WP_ASYNC, 0))
                fcntl.ioctl(
                    tracker, _UFFDIO_REGISTER, struct.pack("4Q", self._start, len(self._taken) * PAGE, _MODE_WP, 0)
                )
                return tracker
        return None

    def run_ahead(self) -> None:
        """Copy while the guest runs, until what it changes meanwhile is little or has stopped shrinking."""
        before = len(self._taken) * 2
        while self._tracker is not None and _SMALL_ENOUGH < (count := self._copy()) < before // 2:
            before = count

    def finish(self) -> Changes:
        """Copy the rest, from a frozen guest."""
        self._copy()
        runs = (run.span() for run in _RUNS.finditer(self._taken))
        extents = [Extent(first * PAGE, (last - first) * PAGE, first * PAGE) for first, last in runs]
        return Changes(extents, open(os.dup(self._file.fileno()), "rb", 0))

    def _copy(self) -> int:
        entries = os.pread(self._pagemap.fileno(), len(self._taken) * 8, self._start // PAGE * 8)
        if len(entries) != len(self._taken) * 8:
            raise OperationFailed("the VM ended while its memory was being read")
        chosen = entries[7::8].translate(self._selection)
        self._selection = _WRITTEN
        for first, last in (run.span() for run in _RUNS.finditer(chosen)):
            self._taken[first:last] = chosen[first:last]
            offset, end = first * PAGE, last * PAGE
            # Protected first, so that a write during the copy shows next time.
            if self._tracker is not None:
                fcntl.ioctl(
                    self._tracker, _UFFDIO_WRITEPROTECT, struct.pack("3Q", self._start + offset, end - offset, 1)
                )
            while offset < end:
                if not (data := os.pread(self._memory.fileno(), min(MIB, end - offset), self._start + offset)):
                    raise OperationFailed("the VM ended while its memory was being read")
                offset += os.pwrite(self._file.fileno(), data, offset)
        return chosen.count(1)


def _find_tracker(pid: int) -> int | None:
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(entry) == "anon_inode:[userfaultfd]":
                return int(entry.name)
    return None
