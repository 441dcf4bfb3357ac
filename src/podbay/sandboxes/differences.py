"""The files that changed since a snapshot. Its disk is read inside a VM of its own, whose processes never run."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from podbay import wire
from podbay.errors import InvalidRequest
from podbay.machine.channel import Channel
from podbay.sandboxes import revival
from podbay.sandboxes.capacity import Claim
from podbay.sandboxes.guest_data import parse
from podbay.sandboxes.host import Host
from podbay.sandboxes.sandbox import Sandbox
from podbay.snapshots.formats import About
from podbay.store.records import SnapshotRecord

_MOST_BYTES = 128 * 1024 * 1024


class Difference(NamedTuple):
    path: str
    change: str
    """`added`, `modified` or `removed`."""
    is_folder: bool


class _Marks(BaseModel):
    path: str
    now: str | None
    template: str | None


Inventory = dict[str, tuple[str | None, str | None]]


async def since(host: Host, sandbox: Sandbox, snapshot: SnapshotRecord) -> list[Difference]:
    if snapshot.about["template_digest"] != sandbox.record.template_digest:
        raise InvalidRequest("the snapshot is of another template")
    with host.snapshots.borrow(snapshot):
        async with host.scratch() as folder:
            before = await _inventory_of(host, snapshot, folder)
    return compare(before, await _inventory(await sandbox.channel()))


def compare(before: Inventory, after: Inventory) -> list[Difference]:
    """A path that an inventory leaves out is as the template has it, which the other inventory tells."""
    found = []
    for path in sorted(before.keys() | after.keys()):
        old = before[path][0] if path in before else after[path][1]
        new = after[path][0] if path in after else before[path][1]
        if old != new:
            change = "added" if old is None else "removed" if new is None else "modified"
            found.append(Difference(path, change, (new or old or "").startswith("d")))
    return found


async def _inventory_of(host: Host, snapshot: SnapshotRecord, folder: Path) -> Inventory:
    about, hold = About.model_validate(snapshot.about), None
    async with host.capacity.admit(Claim(snapshot.tenant, about.shape, folder.name)):
        if await revival.obstacle(host, about):
            await revival.lay_disk(host, snapshot, folder)
            vm, _ = await revival.boot(host, revival.pinned(about.template, about.template_digest), about.shape, folder)
        else:
            vm, hold, _ = await revival.restore(host, snapshot, folder, Channel())
    try:
        if hold:
            async with vm.starting():
                await vm.connect()
                await hold.release(frozen=True)
        return await _inventory(vm.channel)
    finally:
        await vm.destroy()


async def _inventory(channel: Channel) -> Inventory:
    found, size = Inventory(), 0
    with await channel.open("inventory") as stream:
        async for data in stream.data():
            if (size := size + len(data)) > _MOST_BYTES:
                raise InvalidRequest("the sandbox has too many files to compare; the limit is about 700,000")
            for line in data.splitlines():
                marks = parse(_Marks, wire.from_note(line))
                found[marks.path] = marks.now, marks.template
    return found
