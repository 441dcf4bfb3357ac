"""All the volumes of this server: making, finding, opening and deleting them."""

from __future__ import annotations

import asyncio
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from podbay.errors import Conflict, NotFound, PodbayError
from podbay.ids import random_id
from podbay.linux import sync_path
from podbay.machine.threads import in_thread
from podbay.store.volumes import VolumeLedger, VolumeRecord
from podbay.volumes.tree import Tree
from podbay.volumes.volume import Volume

log = logging.getLogger(__name__)

DEFAULT_SIZE_MIB = 10240
_TEND_SECONDS = 3


class Usage(NamedTuple):
    volumes: int
    size_mib: int
    """The most that they may hold."""
    used_bytes: int


class Volumes:
    def __init__(self, folder: Path, ledger: VolumeLedger, reserve: int, require: Callable[..., None]) -> None:
        """None grows while the host has fewer than `reserve` bytes free. `require` checks a tenant's quota."""
        folder.mkdir(0o700, exist_ok=True)
        self.folder, self._ledger, self._reserve, self._require = folder, ledger, reserve, require
        self._open: dict[str, Volume] = {}
        self._tending: set[asyncio.Task[None]] = set()

    def listing(self, tenant: str) -> list[VolumeRecord]:
        return [*map(self._current, self._ledger.listing(tenant))]

    def usage(self, tenant: str) -> Usage:
        found = self.listing(tenant)
        return Usage(len(found), sum(each.size_mib for each in found), sum(each.used_bytes for each in found))

    def get(self, tenant: str, reference: str) -> VolumeRecord:
        """By its id or its name."""
        if record := self._ledger.find(tenant, reference):
            return self._current(record)
        raise NotFound(f"there is no volume {reference!r}", resource="volume")

    def _current(self, record: VolumeRecord) -> VolumeRecord:
        return self._open[record.id].record if record.id in self._open else record

    async def create(self, tenant: str, name: str, size_mib: int = DEFAULT_SIZE_MIB) -> VolumeRecord:
        if self._ledger.find(tenant, name):
            raise Conflict(f"a volume named {name!r} exists already", field="name")
        usage = self.usage(tenant)
        self._require(tenant, volumes=usage.volumes + 1, volume_mib=usage.size_mib + size_mib)
        record = VolumeRecord(random_id("vol"), tenant, name, size_mib, 0, time.time())
        (self.folder / record.id).mkdir(0o700)
        self._ledger.add(record)
        await in_thread(sync_path, self.folder)
        await self._ledger.database.sync()
        return record

    async def resize(self, record: VolumeRecord, size_mib: int) -> None:
        if size_mib << 20 < record.used_bytes:
            raise Conflict(f"the volume holds {-(-record.used_bytes >> 20)} MiB already", field="size_mib")
        if size_mib > record.size_mib:
            self._require(record.tenant, volume_mib=self.usage(record.tenant).size_mib + size_mib - record.size_mib)
        record.size_mib = size_mib
        self._ledger.update(record)
        await self._ledger.database.sync()

    async def delete(self, record: VolumeRecord) -> None:
        """It is for the caller to know that no sandbox has it."""
        self._ledger.remove(record)
        if volume := self._open.get(record.id):
            volume.deleted = True
            await volume.rest()
        await self._ledger.database.sync()
        await in_thread(shutil.rmtree, self.folder / record.id, ignore_errors=True)

    @contextmanager
    def use(self, tenant: str, reference: str) -> Iterator[Volume]:
        record = self.get(tenant, reference)
        if not (volume := self._open.get(record.id)):
            volume = self._open[record.id] = Volume(record, self.folder / record.id, self._reserve)
            self._tending.add(task := asyncio.create_task(self._tend(volume)))
            task.add_done_callback(self._tending.discard)
        volume.users += 1
        try:
            yield volume
        finally:
            volume.users -= 1

    async def _tend(self, volume: Volume) -> None:
        """Free what has been removed and record its use, until it has no users."""
        recorded = volume.record.used_bytes
        while True:
            await asyncio.sleep(_TEND_SECONDS)
            resting = not volume.users
            try:
                await (volume.rest() if resting or volume.deleted else volume.run(Tree.sweep))
                if (used := volume.record.used_bytes) != recorded:
                    self._ledger.update(volume.record)
                    recorded = used
            except (PodbayError, OSError, sqlite3.Error) as error:
                log.warning("the volume %s could not be tidied: %s", volume.record.id, error)
            if resting and not volume.users and not volume.is_open:
                return self._open.pop(volume.record.id).end()

    async def copy_to(self, folder: Path) -> None:
        """Write what can stand in for `self.folder`, unsynced. Each volume is as of one instant: its users wait."""
        folder.mkdir(0o700, exist_ok=True)
        for record in self._ledger.listing():
            with suppress(NotFound), self.use(record.tenant, record.id) as volume:
                await volume.run(partial(Tree.copy_to, folder=folder / record.id))

    async def recover(self) -> None:
        """Finish the deletions that the last server began, and count again in the volumes that it left open."""
        records = {record.id: record for record in self._ledger.listing()}
        for folder in self.folder.iterdir():
            if not (record := records.get(folder.name)):
                await in_thread(shutil.rmtree, folder, ignore_errors=True)
            elif any(folder.glob("*-wal")):
                with self.use(record.tenant, record.id) as volume:
                    await asyncio.gather(volume.run(Tree.sweep), return_exceptions=True)

    async def close(self) -> None:
        for task in self._tending:
            task.cancel()
        for volume in list(self._open.values()):
            await asyncio.gather(volume.rest(), return_exceptions=True)
            self._ledger.update(volume.record)
