"""A VMM that is started in a folder of its own, while the snapshot that has to come first is still being taken."""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path

from podbay.linux import sync_path
from podbay.machine.driver import Machine
from podbay.machine.threads import in_thread
from podbay.sandboxes.host import Host
from podbay.store.records import SnapshotRecord


class Berth:
    def __init__(self, starting: asyncio.Task[Machine | None], snapshot: SnapshotRecord | None) -> None:
        self._starting: asyncio.Task[Machine | None] | None = starting
        self._snapshot = snapshot

    async def loaded(self) -> SnapshotRecord | None:
        """Wait for the machine. Returns the snapshot that was named for it, if all of that was read."""
        if not (starting := self._starting):
            return None
        await asyncio.wait([starting])
        return self._snapshot if not (starting.cancelled() or starting.exception()) and starting.result() else None

    async def move_in(self, folder: Path) -> Machine | None:
        """Hand the machine over, with its files, to a folder whose own VMM has gone."""
        if not (self._starting and (machine := await self._starting)):
            return None
        for entry in list(machine.cell.folder.iterdir()):
            if entry.is_dir():
                shutil.rmtree(folder / entry.name, ignore_errors=True)
            entry.rename(folder / entry.name)
        machine.cell.folder = folder
        await in_thread(sync_path, folder)
        self._starting = None
        return machine

    async def clear(self) -> None:
        if self._starting:
            self._starting.cancel()
            if isinstance(machine := (await asyncio.gather(self._starting, return_exceptions=True))[0], Machine):
                machine.close()
                await machine.cell.destroy()


@asynccontextmanager
async def berth(
    host: Host, start: Callable[[Path], Coroutine[None, None, Machine | None]], snapshot: SnapshotRecord | None = None
) -> AsyncIterator[Berth]:
    async with host.scratch() as folder:
        made = Berth(asyncio.create_task(start(folder)), snapshot)
        try:
            yield made
        finally:
            await made.clear()
