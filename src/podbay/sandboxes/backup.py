"""A backup: a copy of the state folder as it would be after `podbay stop`, made while the server runs."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from pathlib import Path

import zstandard

from podbay.errors import Conflict, OperationFailed
from podbay.machine.threads import in_thread
from podbay.sandboxes import storage
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.sandbox import Sandbox
from podbay.snapshots.retention import Kind
from podbay.store.database import Database
from podbay.store.ledger import Ledger
from podbay.store.records import SnapshotRecord
from podbay.store.snapshots import SnapshotLedger

MARK, FORMAT = "podbay-backup", "1\n"
_FILES = ("token", "secrets.key", "authority.pem", "config.toml")
_PIECE = 1024 * 1024


async def stream(fleet: Fleet) -> AsyncGenerator[bytes]:
    """A tar archive in one checksummed zstd frame."""
    async with fleet.host.scratch() as folder:
        await _stage(fleet, folder)
        (folder / MARK).write_text(FORMAT)
        # The images may be on another file system, so they are read where they are. No prune runs meanwhile.
        images = [f"images/{path.relative_to(fleet.catalog.images)}" for path in storage.images_in_use(fleet)]
        argv = ["tar", "--create", "--sparse", "--format=posix", "--directory", str(folder), *os.listdir(folder)]
        argv += ["--directory", str(fleet.host.folder.parent), *images]
        tar = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE, limit=_PIECE)
        deflater = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
        try:
            assert tar.stdout
            while piece := await tar.stdout.read(_PIECE):
                yield await in_thread(deflater.compress, piece)
            if await tar.wait():
                raise OperationFailed("the backup could not be read; the server's log says why")
            yield deflater.flush()
        finally:
            with suppress(ProcessLookupError):
                tar.kill()
            await tar.communicate()


async def _stage(fleet: Fleet, folder: Path) -> None:
    home, library = fleet.host.folder.parent, fleet.snapshots
    with ExitStack() as stack:
        taken: dict[str, SnapshotRecord] = {}
        # Sandboxes that are made meanwhile are not in the backup.
        for sandbox in fleet.all():
            if snapshot := await _snapshot(sandbox):
                stack.enter_context(library.borrow(snapshot))
                taken[sandbox.id] = snapshot
        async with library.uncollected():
            await fleet.ledger.database.copy_to(folder / "podbay.db")
            await in_thread(shutil.copytree, home / "snapshots", folder / "snapshots", copy_function=_link)
    await fleet.volumes.copy_to(folder / "volumes")
    await in_thread(_put_to_sleep, folder / "podbay.db", taken)
    for sandbox_id in taken:
        await in_thread(_copy_output, fleet.host.folder / sandbox_id, folder / "sandboxes" / sandbox_id)
    for name in _FILES:
        with suppress(FileNotFoundError):
            shutil.copy(home / name, folder)


async def _snapshot(sandbox: Sandbox) -> SnapshotRecord | None:
    if sandbox.record.ephemeral:
        return None
    try:
        return await sandbox.snapshot(kind=Kind.SUSPEND)
    except Conflict:
        if sandbox.record.state in (State.CREATING, State.DELETING, State.DELETED):
            return None
        raise


def _link(source: str, target: str) -> None:
    with suppress(FileNotFoundError):  # a pack whose writing failed
        os.link(source, target)


def _copy_output(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    with suppress(FileNotFoundError, shutil.Error):  # it has been deleted since
        shutil.copytree(source / "output", target / "output")


def _put_to_sleep(path: Path, taken: dict[str, SnapshotRecord]) -> None:
    database = Database(path)
    try:
        ledger, snapshots = Ledger(database), SnapshotLedger(database)
        for record in ledger.all_sandboxes():
            if not (snapshot := taken.get(record.id)):
                ledger.remove_sandbox(record, State.DELETED)
                continue
            if not snapshots.find(snapshot.tenant, snapshot.id):
                snapshots.add(snapshot)
            ledger.update_sandbox(record, state=State.SUSPENDED, resume_from=snapshot.id, failure=None)
    finally:
        database.close()
