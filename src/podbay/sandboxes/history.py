"""Takes one sandbox's snapshots, each on top of the last."""

from __future__ import annotations

import asyncio
import errno
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from podbay.errors import CapacityUnavailable, OperationFailed
from podbay.machine import builds, cpu, disk
from podbay.machine.capture import capture
from podbay.machine.driver import Shape
from podbay.machine.vm import Vm
from podbay.sandboxes import revival
from podbay.sandboxes.berth import Berth
from podbay.sandboxes.host import Host
from podbay.snapshots.chunks import Corrupt
from podbay.snapshots.formats import About
from podbay.snapshots.retention import Kind
from podbay.store.records import SnapshotRecord

if TYPE_CHECKING:
    from podbay.sandboxes.sandbox import Sandbox


class History:
    def __init__(self, sandbox: Sandbox, host: Host) -> None:
        self.changed = False
        """Whether anything is known to have happened since the last snapshot."""
        self.taken_at = time.monotonic()
        self._sandbox, self._host = sandbox, host
        self._head: SnapshotRecord | None = None
        self._borrowed = ExitStack()

    @property
    def ancestor(self) -> str:
        """The sandbox in which this one's processes last ran."""
        return self._head.sandbox_id if self._head else self._sandbox.id

    def follow(self, head: SnapshotRecord | None) -> None:
        """`head` is the snapshot that the VM's changes are counted from. With none, the next takes everything."""
        with self._borrowed:
            self._head, self._borrowed = head, ExitStack()
            if head:
                self._borrowed.enter_context(self._host.snapshots.borrow(head))

    async def take(self, vm: Vm, kind: str, name: str | None) -> SnapshotRecord:
        try:
            async with self.taking(vm, kind, name) as snapshot:
                return snapshot
        except Corrupt:
            # That was in the snapshot that it was to build on, and this time it builds on none.
            async with self.taking(vm, kind, name) as snapshot:
                return snapshot

    @asynccontextmanager
    async def taking(
        self, vm: Vm, kind: str, name: str | None, *, stay: bool = False, successor: Berth | None = None
    ) -> AsyncIterator[SnapshotRecord]:
        """The snapshot is durable when the block begins. With `stay`, the guest is still frozen at that instant."""
        sandbox, library, head = self._sandbox, self._host.snapshots, self._head
        about = await self._describe(with_memory=True)
        self.changed, self.taken_at = False, time.monotonic()
        # The VM is about to end, and with it the only other copy of what this snapshot inherits.
        inherited = asyncio.create_task(self._verify(head, kind, successor)) if head and stay else None
        try:
            async with capture(vm, sandbox.commands.marks, everything=head is None, stay=stay) as taken:
                about.hold, about.commands = taken.hold, taken.noted
                with ExitStack() as stack:
                    memory = [taken.memory]
                    if head is None and (mapped := sandbox.folder / revival.MAPPED / "memory").exists():
                        memory.insert(0, disk.contents(mapped, also=library.base_memory(about.base)))
                        stack.enter_context(memory[0].file)
                    parts = (taken.state, memory, taken.disk)
                    snapshot = await library.save(
                        sandbox.tenant, sandbox.id, kind, name, about, parts, head, taken.pause
                    )
                if inherited:
                    try:
                        await inherited
                    except Corrupt:
                        library.remove([snapshot])
                        raise
                self.follow(snapshot)
                await self._host.ledger.database.sync()
                yield snapshot
        except BaseException as error:
            # The guest's and the VMM's counts of what changed have been reset, and the changes are in no snapshot.
            self.changed = True
            self.follow(None)
            if isinstance(error, OSError):
                raise explain(error, "the snapshot could not be taken") from error
            raise
        finally:
            await asyncio.gather(*filter(None, [inherited]), return_exceptions=True)

    async def _verify(self, head: SnapshotRecord, kind: str, successor: Berth | None) -> None:
        """What has just been read for the VM that comes next need not be read again."""
        sound = await successor.loaded() if successor else None
        await self._host.snapshots.verify(head, sound, with_disk=kind == Kind.UNDO)

    async def take_files(self, kind: str, name: str | None) -> SnapshotRecord:
        """For a sandbox that has only its disk."""
        about, files = await self._describe(with_memory=False), disk.contents(self._sandbox.folder / "disk")
        try:
            with files.file:
                snapshot = await self._host.snapshots.save(
                    self._sandbox.tenant, self._sandbox.id, kind, name, about, (b"", [], files), None
                )
        except OSError as error:
            raise explain(error, "the snapshot could not be taken") from error
        await self._host.ledger.database.sync()
        return snapshot

    async def _describe(self, *, with_memory: bool) -> About:
        record, catalog = self._sandbox.record, self._host.catalog
        shape = Shape(record.vcpu, record.memory_mib, record.disk_mib)
        return About(
            **{name: getattr(record, name) for name in ("template", "template_digest", "env", "base", "kit")},
            **vars(shape),
            runtime=record.runtime if with_memory else "",
            hardware=revival.hardware(await catalog.driver(record.runtime, record.kit), shape) if with_memory else "",
            counter_khz=cpu.counter_khz(),
            roots=builds.fingerprint(catalog.roots),
            hold=(1, 0),
            commands=[],
        )


def explain(error: OSError, what: str) -> Exception:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return CapacityUnavailable(f"{what}: the host's disk is full. `podbay df` shows what uses it")
    return OperationFailed(f"{what}: {error.strerror or error}")
