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
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20  # in the top byte of an entry of the page map
_PRIVATE = bytes(bool(flags & (_PRESENT | _SWAPPED)) and not flags & _OF_FILE for flags in range(256))
_FEW_PAGES = 512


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


def start_tracking(pid: int) -> None:
    """Spare the next capture the pages that have been written so far, where that is possible."""
    mappings = _mappings(pid)
    with ExitStack() as stack:
        if tracker.attach(pid, (each[1:] for each in mappings), stack):
            pagemap = stack.enter_context(open(f"/proc/{pid}/pagemap", "rb", 0)).fileno()
            for _, address, length in mappings:
                list(tracker.take(pagemap, address, length, everything=True, exact=False))


def written(pid: int, folder: Path) -> Changes:
    """Every page of a frozen guest that may differ from the file."""
    with Harvest(pid, folder, everything=True, track=False) as harvest:
        harvest.copy()
        return harvest.changes()


class Harvest(ExitStack):
    """One capture's pages, in a sparse file that is laid out like the memory. Its methods block."""

    def __init__(self, pid: int, folder: Path, *, everything: bool, track: bool = True) -> None:
        super().__init__()
        self._mappings = _mappings(pid)
        self._taken = bytearray(sum(each.length for each in self._mappings) // _PAGE)
        self._everything, self._is_first = everything, True
        with ExitStack() as stack:
            self._pagemap = stack.enter_context(open(f"/proc/{pid}/pagemap", "rb", 0)).fileno()
            self._memory = stack.enter_context(open(f"/proc/{pid}/mem", "rb", 0)).fileno()
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0)).fileno()
            self.is_tracked = track and tracker.attach(pid, (each[1:] for each in self._mappings), stack)
            self.push(stack.pop_all())

    def run_ahead(self) -> None:
        """Copy while the guest runs, until what it changes meanwhile is little or has stopped shrinking."""
        before = len(self._taken) * 2
        while self.is_tracked and _FEW_PAGES < (count := self.copy()) < before // 2:
            before = count

    def changes(self) -> Changes:
        extents = [Extent(first * _PAGE, (last - first) * _PAGE, first * _PAGE) for first, last in _runs(self._taken)]
        return Changes(extents, open(os.dup(self._file), "rb", 0))

    def copy(self) -> int:
        """Returns how many pages it copied. With a tracker, those are only the ones written since it last did."""
        count = 0
        for offset, address, length in self._mappings:
            for start, end in self._choose(address, length):
                first, pages = (offset + start - address) // _PAGE, (end - start) // _PAGE
                self._taken[first : first + pages] = b"\1" * pages
                self._copy_run(start, first * _PAGE, end - start)
                count += pages
        self._everything = self._is_first = False
        return count

    def _choose(self, address: int, length: int) -> Iterator[tuple[int, int]]:
        if self.is_tracked:
            return tracker.take(self._pagemap, address, length, everything=self._everything, exact=self._is_first)
        entries = os.pread(self._pagemap, length // _PAGE * _ENTRY, address // _PAGE * _ENTRY)
        chosen = entries[_ENTRY - 1 :: _ENTRY].translate(_PRIVATE)
        if len(chosen) * _PAGE != length:
            raise OperationFailed("its memory could not be read")
        return ((address + first * _PAGE, address + last * _PAGE) for first, last in _runs(chosen))

    def _copy_run(self, address: int, offset: int, length: int) -> None:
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
