"""All the snapshots of this server: storing a capture, bringing one back as files, and letting old ones go."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from podbay.errors import Conflict, InvalidRequest, NotFound
from podbay.ids import random_id
from podbay.machine.disk import blank, copy_sparse
from podbay.machine.driver import MIB, Changes, Pieces
from podbay.machine.threads import in_thread
from podbay.settings import Settings
from podbay.snapshots import collector, retention, tables
from podbay.snapshots.chunks import Chunks, identify
from podbay.snapshots.formats import About, Manifest
from podbay.store.blobs import Blobs
from podbay.store.records import SnapshotRecord
from podbay.store.snapshots import SnapshotLedger

_SMALL = 160 * MIB


class Library:
    def __init__(self, ledger: SnapshotLedger, blobs: Blobs, images: Path, settings: Settings) -> None:
        self.ledger, self.chunks = ledger, Chunks(ledger, blobs)
        self.clock: Callable[[], float] = time.time
        self.has_garbage = True
        self._images, self._settings = images, settings
        self._borrowed: dict[str, Manifest] = {}
        self._borrowers = Counter[str]()
        self._collecting = asyncio.Lock()

    def base_memory(self, base: str) -> Path:
        return self._images / "machines" / base / "memory"

    def get(self, tenant: str, reference: str) -> SnapshotRecord:
        """Find a snapshot by its id, the start of its id, or its name."""
        found = self.ledger.find(tenant, reference)
        if len(found) > 1:
            raise InvalidRequest(f"more than one snapshot's id starts with {reference}")
        if not found:
            raise NotFound(f"there is no snapshot {reference!r}")
        return found[0]

    def at(self, sandbox_id: str, moment: float) -> SnapshotRecord:
        """The last snapshot of a sandbox that was taken by `moment`."""
        for found in self.ledger.listing(sandbox_id, before=(moment, "~"), limit=1):
            return self.get(found.tenant, found.id)
        raise NotFound("the sandbox has no snapshot as old as that")

    @contextmanager
    def borrow(self, snapshot: SnapshotRecord) -> Iterator[None]:
        """Keep its chunks, even if it is deleted. Nothing may be awaited between finding it and this."""
        self._borrowed[snapshot.id] = Manifest.from_json(snapshot.manifest)
        self._borrowers[snapshot.id] += 1
        try:
            yield
        finally:
            self._borrowers[snapshot.id] -= 1
            if not self._borrowers[snapshot.id]:
                del self._borrowers[snapshot.id], self._borrowed[snapshot.id]
                self.has_garbage |= not self.ledger.find(snapshot.tenant, snapshot.id)

    async def save(
        self,
        tenant: str,
        sandbox_id: str,
        kind: str,
        name: str | None,
        about: About,
        parts: tuple[bytes, Sequence[Changes], Changes],
        after: SnapshotRecord | None,
        pause: float = 0,
    ) -> SnapshotRecord:
        """Store device state, changes to memory and changes to the disk, on top of the borrowed snapshot `after`.

        The record is durable after the next sync of the database.
        """
        state, memory_changes, disk_changes = parts
        memory, disk, _ = Manifest.from_json(after.manifest) if after else ({}, {}, b"")
        taken_at = self.clock()
        with self.chunks.writer() as writer, self.base_memory(about.base).open("rb") as base:
            try:
                for changes in memory_changes:
                    await writer.flush()  # each reads what the one before it stored
                    memory = await tables.patch(self.chunks, writer, memory, changes, base.fileno())
                disk = await tables.patch(self.chunks, writer, disk, disk_changes, None)
                await writer.add({identify(state): state})
                await writer.flush()
                manifest = Manifest(memory, disk, identify(state)).as_json()
                record = SnapshotRecord(
                    random_id("snap"),
                    sandbox_id,
                    kind,
                    name,
                    about.model_dump(),
                    manifest,
                    writer.stored,
                    pause,
                    taken_at,
                    tenant,
                )
                self.ledger.add(record)
            except BaseException:
                self.has_garbage = True
                raise
        return record

    def copy(self, snapshot: SnapshotRecord, sandbox_id: str, kind: str, name: str | None) -> SnapshotRecord:
        """Another snapshot of the same instant, which takes no space."""
        copy = SnapshotRecord(
            random_id("snap"),
            sandbox_id,
            kind,
            name,
            snapshot.about,
            snapshot.manifest,
            0,
            0,
            self.clock(),
            snapshot.tenant,
        )
        self.ledger.add(copy)
        return copy

    async def unpack_memory(self, snapshot: SnapshotRecord, folder: Path) -> None:
        """Make the files `memory` and `state` in `folder`, as a driver's `restore` takes them."""
        manifest = Manifest.from_json(snapshot.manifest)
        await in_thread(copy_sparse, self.base_memory(snapshot.about["base"]), folder / "memory")
        with (folder / "memory").open("r+b") as memory:
            await tables.write_out(self.chunks, manifest.memory, memory.fileno())
        (folder / "state").write_bytes(await self.state(snapshot))

    async def state(self, snapshot: SnapshotRecord) -> bytes:
        return (await self.chunks.read([Manifest.from_json(snapshot.manifest).state])).popitem()[1]

    async def is_small(self, snapshot: SnapshotRecord) -> bool:
        """Whether its changed pages are fewer than those of the file that they would otherwise be laid over."""
        return (
            len(await tables.windows(self.chunks, Manifest.from_json(snapshot.manifest).memory))
            <= _SMALL // tables.WINDOW
        )

    async def read_memory(self, snapshot: SnapshotRecord, take: Callable[[Pieces], None]) -> None:
        await tables.read(self.chunks, Manifest.from_json(snapshot.manifest).memory, take)

    async def verify(self, snapshot: SnapshotRecord, sound: SnapshotRecord | None, *, with_disk: bool) -> None:
        """Raises Corrupt unless it reads back. What it shares with `sound` is taken on trust."""
        manifest = Manifest.from_json(snapshot.manifest)
        memory, disk, _ = Manifest.from_json(sound.manifest) if sound else ({}, {}, b"")
        await tables.verify(self.chunks, manifest.memory, memory)
        if with_disk:
            await tables.verify(self.chunks, manifest.disk, disk)

    async def unpack_disk(self, snapshot: SnapshotRecord, path: Path) -> None:
        """Always whole. Rewriting only what a guest says it changed would let it keep things across a rollback."""
        blank(path, snapshot.about["disk_mib"])
        await self.fill_disk(snapshot, path)

    async def fill_disk(self, snapshot: SnapshotRecord, blank_disk: Path) -> None:
        with blank_disk.open("r+b") as disk:
            await tables.write_out(self.chunks, Manifest.from_json(snapshot.manifest).disk, disk.fileno())

    def remove(self, snapshots: Collection[SnapshotRecord]) -> None:
        if snapshots:
            self.ledger.remove([snapshot.id for snapshot in snapshots])
            self.has_garbage = True

    def require_free_name(self, tenant: str, name: str | None) -> None:
        if name is not None and self.ledger.find(tenant, name):
            raise Conflict(f"a snapshot named {name!r} exists already", field="name")

    def thin(self, sandbox_id: str, pinned: str | None) -> None:
        doomed = retention.expired(self.ledger.listing(sandbox_id), self._settings.snapshots.tiers, self.clock())
        self.remove([snapshot for snapshot in doomed if snapshot.id != pinned])

    async def size(self) -> int:
        return sum((await in_thread(self.chunks.blobs.sizes)).values())

    async def excess(self) -> int:
        """By how many bytes the store is over its budget, or the disk is near its reserve."""
        free, total = self.chunks.blobs.room()
        budget = self._settings.snapshots.budget_mib * MIB or total // 4
        return max(await self.size() - budget, 2 * self._settings.limits.disk_reserve_mib * MIB - free)

    async def keep_within_budget(self, pinned: Callable[[], Collection[str | None]]) -> None:
        """Halve the automatic history of the sandboxes that hold the most, until there is room or nothing to give."""
        while (excess := await self.excess()) > 0:
            if not self.has_garbage:
                kept = pinned()
                by_sandbox = itertools.groupby(sorted(self.ledger.listing(), key=_owner), _owner)
                offers = [
                    [each for each in retention.sacrifices([*own]) if each.id not in kept] for _, own in by_sandbox
                ]
                if not any(offers):
                    return
                for offer in sorted(offers, key=_bytes_in, reverse=True):
                    if excess > 0:
                        self.remove(offer)
                        excess -= _bytes_in(offer)
            await self.collect()

    async def collect(self) -> None:
        async with self._collecting:
            self.has_garbage = False
            await collector.collect(self.chunks, self._manifests())

    def uncollected(self) -> asyncio.Lock:
        """While this is held, packs are only added."""
        return self._collecting

    async def _manifests(self) -> AsyncIterator[Manifest]:
        # Read with no wait between them: a snapshot that was borrowed and deleted in a gap would be in neither.
        manifests = [*self._borrowed.values(), *map(Manifest.from_json, self.every("manifest"))]
        for manifest in manifests:
            yield manifest

    def every(self, column: str) -> Iterator[Any]:
        last = ""
        while page := self.ledger.column(column, last, 1000):
            last = page[-1][0]
            yield from (value for _, value in page)


def _owner(snapshot: SnapshotRecord) -> str:
    return snapshot.sandbox_id


def _bytes_in(snapshots: Collection[SnapshotRecord]) -> int:
    return sum(snapshot.size_bytes for snapshot in snapshots)
