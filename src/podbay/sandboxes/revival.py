"""The one restore: a VM from a snapshot, or where its memory is gone or cannot be loaded, from its disk alone."""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from podbay.errors import InvalidRequest
from podbay.linux import sync_path
from podbay.machine import builds, cpu
from podbay.machine.capture import Hold
from podbay.machine.channel import Channel
from podbay.machine.disk import blank
from podbay.machine.driver import Blueprint, Driver, Machine, Patching, Pieces, Shape
from podbay.machine.threads import in_thread
from podbay.machine.vm import Vm
from podbay.sandboxes.berth import Berth
from podbay.sandboxes.host import Host
from podbay.snapshots.chunks import Corrupt
from podbay.snapshots.formats import About
from podbay.store.records import SandboxRecord, SnapshotRecord
from podbay.templates import names, origins, starting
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
    own = await host.catalog.driver(about.runtime, about.kit)
    if about.hardware != hardware(own, about.shape) or abs(about.counter_khz / cpu.counter_khz() - 1) > 0.01:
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


async def restore(
    host: Host, snapshot: SnapshotRecord, folder: Path, channel: Channel, berth: Berth | None = None
) -> tuple[Vm, Hold, Driver]:
    """Start a VM, not yet connected, that stays still until the hold is released. Its memory may have been laid."""
    about = About.model_validate(snapshot.about)
    driver = await host.catalog.driver(about.runtime, about.kit)
    machine = (berth and await berth.move_in(folder)) or await _assemble(host, driver, snapshot, folder)
    return Vm(machine, channel), Hold(channel.adopt(*about.hold)), driver


async def ahead_of_rollback(host: Host, snapshot: SnapshotRecord, folder: Path) -> Machine | None:
    about = About.model_validate(snapshot.about)
    if await obstacle(host, about):
        return None
    return await _assemble(host, await host.catalog.driver(about.runtime, about.kit), snapshot, folder)


async def ahead_of_fork(
    host: Host, parent: SandboxRecord, coming: Awaitable[SnapshotRecord], folder: Path
) -> Machine | None:
    """For one copy of a running sandbox, whose snapshot is still being taken."""
    driver = await host.catalog.driver(parent.runtime, parent.kit)
    if not isinstance(driver, Patching):
        return None

    async def if_small() -> SnapshotRecord:
        if not await host.snapshots.is_small(snapshot := await coming):
            raise _TooLarge
        return snapshot

    shape = Shape(parent.vcpu, parent.memory_mib, parent.disk_mib)
    blueprint = Blueprint(shape, host.catalog.image(parent.template_digest), Path())
    with suppress(_TooLarge):
        return await _patch(host, driver, blueprint, parent.base, if_small(), folder, with_disk=True)
    return None


class _TooLarge(Exception):
    pass


async def _assemble(host: Host, driver: Driver, snapshot: SnapshotRecord, folder: Path) -> Machine:
    about, laid = About.model_validate(snapshot.about), (folder / MAPPED).exists()
    blueprint = Blueprint(about.shape, host.catalog.image(about.template_digest), Path())
    if laid or not (isinstance(driver, Patching) and await host.snapshots.is_small(snapshot)):
        await lay_disk(host, snapshot, folder, *([] if laid else [lay_memory(host, snapshot, folder)]))
        return await driver.restore(folder, blueprint, folder / MAPPED)
    if is_parked := (parked := folder / f"disk.{snapshot.id}").exists():
        await lay_disk(host, snapshot, folder)
    try:
        return await _patch(
            host, driver, blueprint, about.base, asyncio.sleep(0, snapshot), folder, with_disk=not is_parked
        )
    except Corrupt:
        if is_parked:  # no guest has run on it, and it may be all that is left
            (folder / "disk").rename(parked)
        raise


async def _patch(
    host: Host,
    driver: Patching,
    blueprint: Blueprint,
    base: str,
    coming: Awaitable[SnapshotRecord],
    folder: Path,
    *,
    with_disk: bool,
) -> Machine:
    """The pages are decompressed, and the disk is filled, while the VMM starts."""
    library, pages = host.snapshots, Pieces()

    async def fill_disk(snapshot: SnapshotRecord) -> None:
        await library.fill_disk(snapshot, folder / "disk")
        await in_thread(lambda: [*map(sync_path, (folder / "disk", folder))])

    async def contents() -> tuple[bytes, Pieces]:
        snapshot = await coming
        await together(library.read_memory(snapshot, pages.extend), *([fill_disk(snapshot)] if with_disk else []))
        return await library.state(snapshot), pages

    if with_disk:
        blank(folder / "disk", blueprint.shape.disk_mib)
    reading = asyncio.create_task(contents())
    try:
        return await driver.restore_patched(folder, blueprint, library.base_memory(base), reading)
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)


async def boot(host: Host, template: str, shape: Shape, folder: Path) -> tuple[Vm, Origin]:
    """Boot the disk in `folder`. The VM that is returned is a restore of that boot, as every other is of some boot."""
    origin = await host.catalog.plain_origin(template, shape)
    config = host.catalog.config_of(names.parse(template).name, origin.blueprint.image)
    booted = await Vm.boot(origin.driver, folder, origin.blueprint)
    async with booted.starting():
        await origins.furnish(booted, config, host.catalog.roots)
    await booted.preserve(empty_mapped(folder))
    return await Vm.restore(origin.driver, folder, origin.blueprint, folder / MAPPED), origin


async def restart_services(host: Host, record: SandboxRecord, vm: Vm, env: dict[str, str]) -> None:
    """After a boot, start again what the template's saved machine had running. Nothing waits until it is ready."""
    config = host.catalog.config_of(record.template.partition(":")[0], host.catalog.image(record.template_digest))
    if (recipe := origins.recipe_of(config)) and recipe.start:
        await starting.launch(vm, recipe.start, env, "root")
    if config.start:
        with suppress(InvalidRequest):  # its user is gone, and the sandbox is of use all the same
            await starting.launch(vm, config.start.command, env)
