"""What builds keep for later ones: layers, uploads and registries' answers. No tenant sees another's."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from podbay.linux import sync_path
from podbay.machine.threads import in_thread
from podbay.store.templates import CacheRecord, TemplateLedger

_FORMAT = 1
_TOUCH_EVERY = 60


def key_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps([_FORMAT, *facts], sort_keys=True).encode()).hexdigest()


class Cache:
    def __init__(self, folder: Path, ledger: TemplateLedger) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._ledger = folder, ledger

    def get(self, tenant: str, key: str) -> CacheRecord | None:
        for record in self._ledger.cached(tenant=tenant, key=key):
            try:
                for name in record.files:
                    os.utime(self.folder / name)  # keeps it for this build, even if another replaces the record
            except FileNotFoundError:
                return None
            if time.time() - record.used_at > _TOUCH_EVERY:
                record.used_at = time.time()
                self._ledger.write([record])
            return record
        return None

    def new_file(self) -> Path:
        return self.folder / os.urandom(16).hex()

    async def put(self, tenant: str, key: str, value: object = None, files: Sequence[Path] = ()) -> CacheRecord:
        for path in [*files, self.folder] if files else ():
            await in_thread(sync_path, path)
        self._ledger.write([record := CacheRecord(tenant, key, value, [path.name for path in files], time.time())])
        return record

    def evict(self, *, unused_since: float, budget: int, spare_since: float, kept: Collection[tuple[str, str]]) -> None:
        """Drop what is old and not `kept`, then the least recently used until the rest fits in `budget` bytes.

        Whatever was used after `spare_since` stays, since a build may be using it.
        """
        files = {entry.name: entry.stat() for entry in os.scandir(self.folder)}
        records, doomed = self._ledger.cached(), []
        size = sum(files[name].st_size for name in {name for each in records for name in each.files} & files.keys())
        for record in sorted(records, key=lambda each: (each.tenant, each.key) in kept):
            own = [files[name] for name in record.files if name in files]
            used_at = max([record.used_at, *(each.st_mtime for each in own)])
            expired = used_at < unused_since and (record.tenant, record.key) not in kept
            if used_at < spare_since and (expired or size > budget):
                doomed.append(record)
                size -= sum(each.st_size for each in own)
        self._ledger.write(remove=doomed)
        for name in files.keys() - {name for record in self._ledger.cached() for name in record.files}:
            if files[name].st_mtime < spare_since:
                (self.folder / name).rename(self.folder.parent / f".pruned-{name}")
