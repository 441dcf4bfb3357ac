"""A table stands for one large file, a memory or a disk, as its difference from a base file or from zeros.

The file is cut into windows of 16 pages. A window that differs is a chunk: a 16-bit mask, then the pages in the mask.
The ids of 256 windows make an index, itself a chunk, with zeros for a window that does not differ. The table maps
each index's number to its id. Every snapshot has whole tables, so a restore follows no chain of differences.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from podbay.machine.disk import put
from podbay.machine.driver import Changes, Extent, Pieces
from podbay.machine.threads import in_thread
from podbay.snapshots.chunks import ID_SIZE, Chunks, Writer, identify

T = TypeVar("T")
Table = dict[int, bytes]

PAGE = 4096
WINDOW = 16 * PAGE
_WINDOWS = 256
_SPAN = _WINDOWS * WINDOW
_NOTHING = bytes(ID_SIZE)
_ZEROS = bytes(WINDOW)
_AT_ONCE = min(4, os.cpu_count() or 1)


def entries(index: bytes) -> dict[int, bytes]:
    ids = (index[start : start + ID_SIZE] for start in range(0, len(index), ID_SIZE))
    return {slot: id_ for slot, id_ in enumerate(ids) if id_ != _NOTHING}


def _runs(chunk: bytes) -> Iterator[tuple[int, memoryview]]:
    """Each run of neighbouring pages in a chunk, with its offset in the window."""
    pages = memoryview(chunk)[2:]
    for run in re.finditer("1+", f"{int.from_bytes(chunk[:2], 'little'):b}"[::-1]):
        size = len(run[0]) * PAGE
        yield run.start() * PAGE, pages[:size]
        pages = pages[size:]


async def _each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time, which uses several processors and bounds memory. After a failure no more are begun."""
    pending = list(items)[::-1]

    async def worker() -> None:
        try:
            while pending:
                await work(pending.pop())
        finally:
            pending.clear()

    for outcome in await asyncio.gather(*(worker() for _ in range(_AT_ONCE)), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def patch(chunks: Chunks, writer: Writer, table: Table, changes: Changes, base: int | None) -> Table:
    """The table of the file as it is after `changes`. `base` is a descriptor."""
    table, touched = dict(table), await in_thread(_by_window, changes.extents)
    indexes = await chunks.read(table[number] for number in touched if number in table)

    async def redo(number: int) -> None:
        ids, windows = entries(indexes[table[number]]) if number in table else {}, touched[number]
        partial = [
            slot for slot, pieces in windows.items() if slot in ids and sum(each.length for each in pieces) < WINDOW
        ]
        old = await chunks.read(ids[slot] for slot in partial)
        made = await in_thread(
            _rebuild, windows, {slot: old[ids[slot]] for slot in partial}, changes.file.fileno(), base
        )
        new = {id_: chunk for slot, (id_, chunk) in made.items() if chunk and id_ != ids.get(slot)}
        ids |= {slot: id_ for slot, (id_, _) in made.items()}
        index = b"".join(ids.get(slot, _NOTHING) for slot in range(_WINDOWS))
        if entries(index):
            table[number] = identify(index)
            await writer.add(new | {table[number]: index})
        else:
            table.pop(number, None)

    await _each(touched, redo)
    return table


def _by_window(extents: Iterable[Extent]) -> dict[int, dict[int, list[Extent]]]:
    touched: dict[int, dict[int, list[Extent]]] = defaultdict(lambda: defaultdict(list))
    for offset, length, position in extents:
        while length:
            size = min(length, WINDOW - offset % WINDOW)
            touched[offset // _SPAN][offset % _SPAN // WINDOW].append(Extent(offset, size, position))
            offset, length, position = offset + size, length - size, position + size
    return touched


def _rebuild(
    windows: dict[int, list[Extent]], old: dict[int, bytes], source: int, base: int | None
) -> dict[int, tuple[bytes, bytes]]:
    made = {}
    for slot, pieces in windows.items():
        start = pieces[0].offset - pieces[0].offset % WINDOW
        plain = _ZEROS if base is None else os.pread(base, WINDOW, start).ljust(WINDOW, b"\0")
        window = bytearray(plain)
        for offset, pages in _runs(old.get(slot, b"")):
            window[offset : offset + len(pages)] = pages
        for offset, length, position in pieces:
            window[offset - start : offset - start + length] = os.pread(source, length, position).ljust(length, b"\0")
        view = memoryview(window)
        differing = (
            []
            if window == plain
            else [n for n in range(0, WINDOW, PAGE) if not plain.startswith(view[n : n + PAGE], n)]
        )
        mask = sum(1 << n // PAGE for n in differing).to_bytes(2, "little")
        chunk = b"".join([mask, *(view[n : n + PAGE] for n in differing)])
        made[slot] = (identify(chunk), chunk) if differing else (_NOTHING, b"")
    return made


async def windows_in(chunks: Chunks, table: Table) -> int:
    indexes = await chunks.read(table.values())
    return sum(len(entries(indexes[id_])) for id_ in table.values())


async def read(chunks: Chunks, table: Table, take: Callable[[Pieces], None]) -> None:
    """Give all of a table's pages, with their offsets, to `take`. That is called from several threads."""
    indexes = await chunks.read(table.values())

    def deliver(number: int, ids: dict[int, bytes], found: dict[bytes, bytes]) -> None:
        take(
            [
                (number * _SPAN + slot * WINDOW + at, pages)
                for slot, id_ in ids.items()
                for at, pages in _runs(found[id_])
            ]
        )

    async def fetch(number: int) -> None:
        ids = entries(indexes[table[number]])
        await in_thread(deliver, number, ids, await chunks.read(ids.values()))

    await _each(table, fetch)


async def write_out(chunks: Chunks, table: Table, target: int) -> None:
    """Write a table's pages over a copy of its base."""
    await read(chunks, table, lambda pieces: put(pieces, target))
