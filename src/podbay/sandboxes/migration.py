"""Export and import: a sandbox as one file. Its network rules and secrets stay behind."""

from __future__ import annotations

import shutil
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import closing
from pathlib import Path

from podbay.errors import CapacityUnavailable
from podbay.machine import builds, disk
from podbay.machine.driver import MIB
from podbay.machine.threads import in_thread
from podbay.sandboxes import revival
from podbay.sandboxes.host import Host
from podbay.snapshots import transfer
from podbay.snapshots.formats import About
from podbay.snapshots.retention import Kind
from podbay.store.records import SnapshotRecord
from podbay.templates import names


async def export(host: Host, snapshot: SnapshotRecord) -> AsyncGenerator[bytes]:
    about = About.model_validate(snapshot.about)
    with host.snapshots.borrow(snapshot):
        async with host.scratch() as folder:
            await host.snapshots.unpack_disk(snapshot, folder / "disk")
            files = {part: folder / part for part in transfer.PARTS}
            if about.runtime:
                await host.snapshots.unpack_memory(snapshot, folder)
            for path in files.values():
                path.touch()
            pieces = transfer.write(about, files | {"image": host.catalog.image(about.template_digest)})
            while (piece := await in_thread(next, pieces, None)) is not None:
                yield piece


async def receive(host: Host, tenant: str, sandbox_id: str, source: AsyncIterable[bytes]) -> SnapshotRecord:
    """Store an exported sandbox as a snapshot of the one that is about to be made from it."""
    async with host.scratch() as folder:
        with (folder / "upload").open("wb") as upload:
            async for data in source:
                if shortage := host.capacity.disk_shortage():
                    raise CapacityUnavailable(f"the sandbox cannot be imported: {shortage}")
                upload.write(data)
        about = await in_thread(transfer.read, folder / "upload", folder, host.settings.limits.disk_reserve_mib * MIB)
        (folder / "upload").unlink()
        host.capacity.require_possible(about.shape)
        await _keep_image(host, about, folder / "image")
        # The memory is stored as its difference from a boot of the same image here, like any other.
        origin = await host.catalog.plain_origin(revival.pinned(about.template, about.template_digest), about.shape)
        about.base = origin.saved.name
        memory, files = disk.contents(folder / "memory", also=origin.saved / "memory"), disk.contents(folder / "disk")
        with closing(memory.file), closing(files.file):
            parts = ((folder / "state").read_bytes(), [memory] if about.runtime else [], files)
            return await host.snapshots.save(tenant, sandbox_id, Kind.FORK, None, about, parts, None)


async def _keep_image(host: Host, about: About, image: Path) -> None:
    """It is named by what it holds and not by what the file claims, so it cannot stand in for another."""

    async def build(folder: Path) -> None:
        await in_thread(shutil.move, image, folder / "image")

    about.template_digest = f"sha256:{await in_thread(builds.digest, image)}"
    await builds.once(host.catalog.image(about.template_digest).parent, build)
    if not names.is_reference(about.template) or "@" in about.template:
        about.template = "base:latest"
