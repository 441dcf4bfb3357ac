"""The one restore: a VM from a snapshot, or where its memory is gone or cannot be loaded, from its disk alone."""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from podbay.linux import sync_path
from podbay.machine import builds, cpu
from podbay.machine.capture import Hold
from podbay.machine.channel import Channel
from podbay.machine.driver import Blueprint, Driver, Patching, Shape
from podbay.machine.threads import in_thread
from podbay.machine.vm import Vm
from podbay.sandboxes.host import Host
from podbay.snapshots.chunks import Corrupt
from podbay.snapshots.formats import About
from podbay.store.records import SnapshotRecord
from podbay.templates import origins
from podbay.templates.origins import Origin

# In a sandbox's folder: the memory that its VM maps, when that is not its template's.
MAPPED = "mapped"


def hardware(driver: Driver, shape: Shape) -> str:
    return builds.fingerprint(driver.signature(shape))


def pinned(template: str, digest: str) -> str:
    return f"{template.partition(':')[0]}@{digest}"


async def obstacle(host: Host, about: About) -> str | None:
    """Why a snapshot's memory cannot be loaded here."""
    if not about.runtime:
        return "the snapshot holds only files"
    current = (await host.catalog.runtime()).driver
    if about.runtime != current.name:
        return f"it was saved by the {about.runtime} runtime, and this host uses {current.name}"
    if about.hardware != hardware(current, about.shape) or abs(about.counter_khz / cpu.counter_khz() - 1) > 0.01:
        return "it was saved on another kind of processor or virtual machine"
    return None if host.snapshots.base_memory(about.base).exists() else "the saved machine that it builds on is gone"


async def together(*steps: Awaitable[object]) -> None:
    """Unlike `gather`, leave nothing running after a failure."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def lay_disk(host: Host, snapshot: SnapshotRecord, folder: Path, *meanwhile: Awaitable[object]) -> None:
    """A suspended sandbox's disk waits under its snapshot's name. Once a VM may write to it, it must have lost that."""

    async def unpack() -> None:
        await host.snapshots.unpack_disk(snapshot, source)
        await in_thread(sync_path, source)

    if (source := folder / f"disk.{snapshot.id}").exists():
        await together(*meanwhile)
    else:
        source = folder / "disk.new"
        await together(unpack(), *meanwhile)
    source.rename(folder / "disk")
    await in_thread(sync_path, folder)


def empty_mapped(folder: Path) -> Path:
    shutil.rmtree(folder / MAPPED, ignore_errors=True)
    (folder / MAPPED).mkdir()
    return folder / MAPPED


async def lay_memory(host: Host, snapshot: SnapshotRecord, *folders: Path) -> None:
    """All the folders get links to one file, so the pages that their VMs only read are in memory once."""
    first, *others = map(empty_mapped, folders)
    await host.snapshots.unpack_memory(snapshot, first)
    for other in others:
        for name in ("memory", "state"):
            (other / name).hardlink_to(first / name)


async def restore(host: Host, snapshot: SnapshotRecord, folder: Path, channel: Channel) -> tuple[Vm, Hold, Driver]:
    """Start a VM, not yet connected, that stays still until the hold is released. Its memory may have been laid."""
    about, library = About.model_validate(snapshot.about), host.snapshots
    driver = await host.catalog.driver(about.runtime, about.kit)
    blueprint = Blueprint(about.shape, host.catalog.image(about.template_digest), Path())
    laid = (folder / MAPPED).exists()
    if not laid and isinstance(driver, Patching) and await library.is_small(snapshot):
        # The pages are decompressed while the VMM starts.
        state, pages = await library.state(snapshot), asyncio.create_task(library.pages(snapshot))
        try:
            await lay_disk(host, snapshot, folder)
            machine = await driver.restore_patched(folder, blueprint, library.base_memory(about.base), state, pages)
        finally:
            if isinstance((await asyncio.gather(pages, return_exceptions=True))[0], Corrupt):
                with suppress(FileNotFoundError):  # no guest has run on it, and it may be all that is left
                    (folder / "disk").rename(folder / f"disk.{snapshot.id}")
    else:
        await lay_disk(host, snapshot, folder, *([] if laid else [lay_memory(host, snapshot, folder)]))
        machine = await driver.restore(folder, blueprint, folder / MAPPED)
    return Vm(machine, channel), Hold(channel.adopt(*about.hold)), driver


async def boot(host: Host, template: str, shape: Shape, folder: Path) -> tuple[Vm, Origin]:
    """Boot the disk in `folder`. The VM that is returned is a restore of that boot, as every other is of some boot."""
    origin = await host.catalog.origin(template, shape)
    booted = await Vm.boot(origin.driver, folder, origin.blueprint)
    async with booted.starting():
        await origins.trust(booted, host.catalog.roots)
    await booted.preserve(empty_mapped(folder))
    return await Vm.restore(origin.driver, folder, origin.blueprint, folder / MAPPED), origin
