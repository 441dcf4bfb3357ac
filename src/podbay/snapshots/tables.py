"""A table stands for one large file, a memory or a disk, as its difference from a base file or from zeros.

The file is cut into windows of 16 pages. A window that differs is a chunk: a 16-bit mask, then the pages in the mask.
The ids of 256 windows make an index, itself a chunk, with zeros for a window that does not differ. The table maps
each index's number to its id. Every snapshot has whole tables, so a restore follows no chain of differences.
"""

from __future__ import annotations

import asyncio
import itertools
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
_BATCH = 128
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


def _batches(items: Iterable[T]) -> list[list[T]]:
    """Each costs a query and a hop to a thread, however few windows it has."""
    rest = iter(items)
    return list(iter(lambda: list(itertools.islice(rest, _BATCH)), []))


async def windows(chunks: Chunks, table: Table) -> dict[int, bytes]:
    """The id of each window that differs, by the window's number in the file."""
    indexes = await chunks.read(table.values())
    return {
        number * _WINDOWS + slot: id_
        for number, index in table.items()
        for slot, id_ in entries(indexes[index]).items()
    }


async def patch(chunks: Chunks, writer: Writer, table: Table, changes: Changes, base: int | None) -> Table:
    """The table of the file as it is after `changes`. `base` is a descriptor."""
    touched = await in_thread(_by_window, changes.extents)
    numbers = {window // _WINDOWS for window in touched}
    ids = await windows(chunks, {number: table[number] for number in numbers & table.keys()})

    async def redo(batch: list[int]) -> None:
        partial = [each for each in batch if each in ids and sum(piece.length for piece in touched[each]) < WINDOW]
        old = await chunks.read(ids[each] for each in partial)
        pieces, kept = {each: touched[each] for each in batch}, {each: old[ids[each]] for each in partial}
        made = await in_thread(_rebuild, pieces, kept, changes.file.fileno(), base)
        await writer.add({id_: chunk for each, (id_, chunk) in made.items() if chunk and id_ != ids.get(each)})
        ids.update((each, id_) for each, (id_, _) in made.items())

    await _each(_batches(touched), redo)
    table, indexes = dict(table), {}
    for number in numbers:
        index = b"".join(ids.get(number * _WINDOWS + slot, _NOTHING) for slot in range(_WINDOWS))
        if not any(index):
            table.pop(number, None)
        elif (id_ := identify(index)) != table.get(number):
            table[number], indexes[id_] = id_, index
    await writer.add(indexes)
    return table


def _by_window(extents: Iterable[Extent]) -> dict[int, list[Extent]]:
    touched: dict[int, list[Extent]] = defaultdict(list)
    for offset, length, position in extents:
        while length:
            size = min(length, WINDOW - offset % WINDOW)
            touched[offset // WINDOW].append(Extent(offset, size, position))
            offset, length, position = offset + size, length - size, position + size
    return touched


def _rebuild(
    touched: dict[int, list[Extent]], old: dict[int, bytes], source: int, base: int | None
) -> dict[int, tuple[bytes, bytes]]:
    made = {}
    for slot, pieces in touched.items():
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


async def read(chunks: Chunks, table: Table, take: Callable[[Pieces], None]) -> None:
    """Give all of a table's pages, with their offsets, to `take`. That is called from several threads."""

    def deliver(batch: list[tuple[int, bytes]], found: dict[bytes, bytes]) -> None:
        take([(window * WINDOW + at, pages) for window, id_ in batch for at, pages in _runs(found[id_])])

    async def fetch(batch: list[tuple[int, bytes]]) -> None:
        await in_thread(deliver, batch, await chunks.read(id_ for _, id_ in batch))

    await _each(_batches((await windows(chunks, table)).items()), fetch)


async def verify(chunks: Chunks, table: Table, sound: Table) -> None:
    """Read back the chunks of `table`, but for those that it shares with `sound`."""

    async def check(batch: list[bytes]) -> None:
        await chunks.read(batch)

    differing = {number: index for number, index in table.items() if sound.get(number) != index}
    known = await windows(chunks, {number: sound[number] for number in differing.keys() & sound.keys()})
    await _each(_batches({*(await windows(chunks, differing)).values()} - {*known.values()}), check)


async def write_out(chunks: Chunks, table: Table, target: int) -> None:
    """Write a table's pages over a copy of its base."""
    await read(chunks, table, lambda pieces: put(pieces, target))
