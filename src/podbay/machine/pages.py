"""The pages that a VMM has written in its private mapping of a memory file, found without the VMM's help."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from podbay.errors import OperationFailed
from podbay.machine.driver import MIB, Changes, Extent

_PAGE, _ENTRY = 4096, 8
# The top byte of an entry in the page map says whether the page is present, is in swap, and is still the file's.
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20
_IS_PRIVATE = bytes(bool(top & (_PRESENT | _SWAPPED)) and not top & _OF_FILE for top in range(256))


def written(pid: int, mapped: str, size: int) -> Changes:
    """Copy every page that may differ from the file `mapped`, as the process names it. The guest has to be frozen."""
    extents, position = [], 0
    with ExitStack() as undo, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        copy = undo.enter_context(open(os.memfd_create("pages"), "r+b"))
        for address, offset, length in _runs(pid, mapped, size):
            extents.append(Extent(offset, length, position))
            for start in range(0, length, MIB):
                position += copy.write(os.pread(memory.fileno(), min(MIB, length - start), address + start))
            if position != extents[-1].position + length:
                raise OperationFailed("its memory could not be read")
        copy.flush()
        undo.pop_all()
    return Changes(extents, copy)


def _runs(pid: int, mapped: str, size: int) -> Iterator[tuple[int, int, int]]:
    """The address, the offset in the file and the length of each run of private pages."""
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        for offset, address, length in _mappings(pid, mapped, size):
            pagemap.seek(address // _PAGE * _ENTRY)
            tops = pagemap.read(length // _PAGE * _ENTRY)[_ENTRY - 1 :: _ENTRY]
            if len(tops) * _PAGE != length:
                raise OperationFailed("its memory could not be read")
            for run in re.finditer(b"\1+", tops.translate(_IS_PRIVATE)):
                yield address + run.start() * _PAGE, offset + run.start() * _PAGE, len(run[0]) * _PAGE


def _mappings(pid: int, mapped: str, size: int) -> list[tuple[int, int, int]]:
    pattern = rf"^(\w+)-(\w+) rw-p (\w+) \S+ \d+ +{re.escape(mapped)}(?: \(deleted\))?$".encode()
    lines = re.findall(pattern, Path(f"/proc/{pid}/maps").read_bytes(), re.MULTILINE)
    found = sorted((int(offset, 16), int(start, 16), int(end, 16) - int(start, 16)) for start, end, offset in lines)
    # Laid end to end they have to be the whole file, once.
    if [0, *(offset + length for offset, _, length in found)] != [*(offset for offset, _, _ in found), size]:
        raise OperationFailed("its VMM does not map the memory that it was given")
    return found
