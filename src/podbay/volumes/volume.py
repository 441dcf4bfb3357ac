"""One volume while it is in use. Its tree lives in a thread of its own, so a busy guest holds up only that volume."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from podbay.errors import NotFound, OperationFailed
from podbay.store.volumes import VolumeRecord
from podbay.volumes.tree import Tree

T = TypeVar("T")


class Volume:
    def __init__(self, record: VolumeRecord, folder: Path, reserve: int) -> None:
        self.record = record
        self.users = 0
        self.deleted = False
        self._folder, self._reserve = folder, reserve
        self._thread = ThreadPoolExecutor(1, record.id)
        self._tree: Tree | None = None

    @property
    def is_open(self) -> bool:
        return self._tree is not None

    async def run(self, work: Callable[[Tree], T]) -> T:
        """Work is done in the order in which it was asked for, and once begun it is finished."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    def _run(self, work: Callable[[Tree], T]) -> T:
        if self.deleted:
            raise NotFound(f"the volume {self.record.name!r} has been deleted")
        size = self.record.size_mib << 20
        try:
            self._tree = self._tree or Tree(self._folder, size, self._reserve)
            self._tree.size = size
            result = work(self._tree)
            self.record.used_bytes = self._tree.index.used
        except sqlite3.Error as error:
            raise OperationFailed(f"the index of the volume {self.record.name!r} cannot be used: {error}") from error
        return result

    async def change(self, work: Callable[[Tree], T]) -> T:
        """Make a change that has survived any power cut by the time that this returns."""

        def change(tree: Tree) -> T:
            with tree.change():
                result = work(tree)
            tree.sync()
            return result

        return await self.run(change)

    async def rest(self) -> None:
        """Close its files. They are opened again if there is more work."""

        def close() -> None:
            tree, self._tree = self._tree, None
            if tree:
                tree.close()

        await asyncio.get_running_loop().run_in_executor(self._thread, close)

    def end(self) -> None:
        self._thread.shutdown(wait=False)
