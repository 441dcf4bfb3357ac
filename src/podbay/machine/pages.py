"""Reads and writes a guest's memory straight in its VMM's process.

The memory is a private mapping of a file, so a page that the guest has written is an anonymous one. That alone says
what changed since the restore. With a tracker it also says what changed since the last capture, and nearly all of the
copying can be done while the guest runs.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from podbay.errors import OperationFailed
from podbay.machine import tracker
from podbay.machine.disk import put
from podbay.machine.driver import MIB, Changes, Extent, Pieces

MEMORY = "/vm/memory"
"""The mapped file, as a VMM names it."""

_PAGE, _ENTRY = 4096, 8
_PRESENT, _SWAPPED, _OF_FILE, _PROTECTED = 0x80, 0x40, 0x20, 0x02  # in the top byte of an entry of the page map
_FEW_PAGES = 512


def _selecting(ignored: int) -> bytes:
    return bytes(bool(flags & (_PRESENT | _SWAPPED)) and not flags & ignored for flags in range(256))


_PRIVATE, _WRITTEN = _selecting(_OF_FILE), _selecting(_OF_FILE | _PROTECTED)


class _Mapping(NamedTuple):
    offset: int
    address: int
    length: int


def _mappings(pid: int) -> list[_Mapping]:
    pattern = rf"^(\w+)-(\w+) rw-p (\w+) \S+ \d+ +{MEMORY}(?:(?://| \()deleted\)?)?$".encode()
    lines = re.findall(pattern, Path(f"/proc/{pid}/maps").read_bytes(), re.MULTILINE)
    found = sorted(
        _Mapping(int(offset, 16), int(start, 16), int(end, 16) - int(start, 16)) for start, end, offset in lines
    )
    # Laid end to end they have to be the whole file, once. That is a read-only mount, so its size can be believed.
    size = os.stat(f"/proc/{pid}/root{MEMORY}").st_size
    if [0, *(each.offset + each.length for each in found)] != [*(each.offset for each in found), size]:
        raise OperationFailed("its VMM does not map the memory that it was given")
    return found


def overwrite(pid: int, pieces: Pieces) -> None:
    whole = _mappings(pid)[0]
    if any(offset + len(data) > whole.length for offset, data in pieces):
        raise OperationFailed("the snapshot has more memory than its VM")
    with open(f"/proc/{pid}/mem", "r+b", 0) as memory:
        put(pieces, memory.fileno(), whole.address)


def written(pid: int, folder: Path) -> Changes:
    """Every page of a frozen guest that may differ from the file."""
    with Harvest(pid, folder, everything=True, track=False) as harvest:
        return harvest.finish()


class Harvest(ExitStack):
    """One capture's pages, in a sparse file that is laid out like the memory. Its methods block."""

    def __init__(self, pid: int, folder: Path, *, everything: bool, track: bool = True) -> None:
        super().__init__()
        self._mappings = _mappings(pid)
        self._taken = bytearray(sum(each.length for each in self._mappings) // _PAGE)
        self._selection = _PRIVATE if everything else _WRITTEN
        with ExitStack() as stack:
            self._pagemap = stack.enter_context(open(f"/proc/{pid}/pagemap", "rb", 0)).fileno()
            self._memory = stack.enter_context(open(f"/proc/{pid}/mem", "rb", 0)).fileno()
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0)).fileno()
            self._tracker = tracker.attach(pid, (each[1:] for each in self._mappings), stack) if track else None
            self.push(stack.pop_all())

    def run_ahead(self) -> None:
        """Copy while the guest runs, until what it changes meanwhile is little or has stopped shrinking."""
        before = len(self._taken) * 2
        while self._tracker is not None and _FEW_PAGES < (count := self._copy()) < before // 2:
            before = count

    def finish(self) -> Changes:
        """Copy the rest, from a frozen guest."""
        self._copy()
        extents = [Extent(first * _PAGE, (last - first) * _PAGE, first * _PAGE) for first, last in _runs(self._taken)]
        return Changes(extents, open(os.dup(self._file), "rb", 0))

    def _copy(self) -> int:
        count = 0
        for offset, address, length in self._mappings:
            entries = os.pread(self._pagemap, length // _PAGE * _ENTRY, address // _PAGE * _ENTRY)
            chosen = entries[_ENTRY - 1 :: _ENTRY].translate(self._selection)
            if len(chosen) * _PAGE != length:
                raise OperationFailed("its memory could not be read")
            for first, last in _runs(chosen):
                self._taken[offset // _PAGE + first : offset // _PAGE + last] = chosen[first:last]
                self._copy_run(address + first * _PAGE, offset + first * _PAGE, (last - first) * _PAGE)
                count += last - first
        self._selection = _WRITTEN
        return count

    def _copy_run(self, address: int, offset: int, length: int) -> None:
        # Protected first, so that a write during the copy shows next time.
        if self._tracker is not None:
            tracker.protect(self._tracker, address, length)
        while length:
            if not (data := os.pread(self._memory, min(MIB, length), address)):
                raise OperationFailed("its memory could not be read")
            copied = os.pwrite(self._file, data, offset)
            address, offset, length = address + copied, offset + copied, length - copied


def _runs(chosen: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """This is in the guest's pause, and `find` is many times as quick as a regular expression."""
    last = 0
    while (first := chosen.find(1, last)) >= 0:
        last = end if (end := chosen.find(0, first)) >= 0 else len(chosen)
        yield first, last
