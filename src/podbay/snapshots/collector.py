"""Frees the chunks that no snapshot uses, while captures and restores carry on.

What is live is marked from the manifests. A capture that runs meanwhile takes its chunks from a manifest that is
borrowed, and so marked, or gives them to its writer, whose ids are consulted at the very moment of each deletion.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress

from podbay.machine.threads import in_thread
from podbay.snapshots import tables
from podbay.snapshots.chunks import PACK_HEADER, Chunks, Corrupt, Writer
from podbay.snapshots.formats import Manifest

# A pack is rewritten once this much of it is dead.
_WASTE = 0.25


async def collect(chunks: Chunks, manifests: AsyncIterable[Manifest]) -> None:
    """Only one may run at a time."""
    chunks.recent = writers = [*chunks.writers]
    try:
        packs = await in_thread(chunks.blobs.sizes)
        live = await _mark(chunks, manifests)
        emptied = []
        with chunks.writer() as mover:
            try:
                for pack, size in packs.items():
                    if not any(pack in each.packs for each in writers) and await _sweep(
                        chunks, pack, size, live, mover
                    ):
                        emptied.append(pack)
                    # So that the store never needs room for a second copy of more than a few packs.
                    if len(emptied) >= 16:
                        await _delete(chunks, emptied, mover)
                    await asyncio.sleep(0)
            finally:
                await _delete(chunks, emptied, mover)
    finally:
        chunks.recent = None


async def _mark(chunks: Chunks, manifests: AsyncIterable[Manifest]) -> set[bytes]:
    live, opened = set[bytes](), set[bytes]()
    async for manifest in manifests:
        indexes = {*manifest.memory.values(), *manifest.disk.values()} - opened
        opened |= indexes
        live |= indexes | {manifest.state}
        try:
            found = await chunks.read(indexes)
        except Corrupt:
            found = {}
            for index in indexes:
                with suppress(Corrupt):  # what only this index led to cannot be restored in any case
                    found |= await chunks.read([index])
        for index in found.values():
            live.update(tables.entries(index).values())
    return live


async def _sweep(chunks: Chunks, pack: str, size: int, live: set[bytes], mover: Writer) -> bool:
    """Forget a pack's dead chunks, and move the rest if they are few. Returns whether the pack can then go."""
    held = chunks.ledger.in_pack(pack)
    dead = {
        each
        for each in held
        if each.id not in live and not any(each.id in writer.ids for writer in chunks.recent or ())
    }
    chunks.ledger.forget(dead)
    kept = [each for each in held if each not in dead]
    if kept and sum(each.length for each in kept) + len(PACK_HEADER) > size * (1 - _WASTE):
        return False
    frames = await in_thread(chunks.blobs.get, pack, [(each.start, each.length) for each in kept])
    await mover.add_frames({each.id: frame for each, frame in zip(kept, frames, strict=True)})
    return True


async def _delete(chunks: Chunks, packs: list[str], mover: Writer) -> None:
    """A pack goes only when the rows that led to it could not come back after a power cut."""
    try:
        await mover.flush()
    finally:  # on a full disk the packs that were wholly dead still go
        await chunks.ledger.database.sync()
        while packs:
            if not chunks.ledger.in_pack(pack := packs.pop()):
                await in_thread(chunks.blobs.delete, pack)
