"""One sandbox, and its moves from state to state."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from podbay.errors import CapacityUnavailable, Conflict, NotFound, PodbayError, ServiceUnavailable
from podbay.linux import sync_path
from podbay.machine import builds
from podbay.machine.channel import Channel
from podbay.machine.driver import MIB, Shape
from podbay.machine.threads import in_thread
from podbay.machine.vm import Vm, identity
from podbay.sandboxes import lifecycle, revival
from podbay.sandboxes.berth import Berth, berth
from podbay.sandboxes.capacity import Claim
from podbay.sandboxes.commands import Commands
from podbay.sandboxes.files import Files
from podbay.sandboxes.history import History, explain
from podbay.sandboxes.host import Host
from podbay.sandboxes.lifecycle import LIVE, State
from podbay.sandboxes.mounts import Mounts
from podbay.sandboxes.pool import hostname
from podbay.snapshots.chunks import Corrupt
from podbay.snapshots.formats import About
from podbay.snapshots.retention import Kind
from podbay.store.records import SandboxRecord, SnapshotRecord
from podbay.templates import origins
from podbay.templates.images import Config

log = logging.getLogger(__name__)


class Sandbox:
    def __init__(self, record: SandboxRecord, host: Host) -> None:
        self.id, self.tenant = record.id, record.tenant
        self.record = record
        self.folder = host.folder / record.id
        self.vm: Vm | None = None
        self.commands = Commands(self, host.ledger, host.settings.limits.output_mib * MIB)
        self.history = History(self, host)
        self.mounts = Mounts(record, host.volumes)
        self.clients = 0
        self.used_at = time.monotonic()
        self.gone = asyncio.Event()
        """Set when it has been deleted, or this server has let go of it."""
        self._host = host
        self._channel: Channel | None = None
        self._changing = asyncio.Lock()
        self._leaving = self._wants_room = False
        self._settling: asyncio.Task[None] | None = None

    @property
    def env(self) -> dict[str, str]:
        return self.record.env | self._host.network.placeholders(self.record)

    @property
    def config(self) -> Config:
        """Its template's."""
        return self._host.catalog.config(self.record.template_digest)

    @property
    def shape(self) -> Shape:
        return Shape(self.record.vcpu, self.record.memory_mib, self.record.disk_mib)

    def files(self, user: str | None = None) -> Files:
        return Files(self, user)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.clients += 1
        try:
            yield
        finally:
            self.clients -= 1
            self.used_at = time.monotonic()

    async def channel(self) -> Channel:
        """The way to its agent. Asking for it wakes the sandbox."""
        while self.record.state != State.RUNNING or self._leaving or self._channel is None:
            async with self._changing:
                if self.record.state not in lifecycle.WOKEN_BY_USE:
                    raise self._ended()
                await self._wake()
        self.history.changed = True
        return self._channel

    def begin(self, vm: Vm) -> None:
        """Start life on a new VM. Its record and its disk are made durable behind the create, not within it."""
        self.commands.begin()
        self.run_on(vm)
        self._settling = asyncio.create_task(self._settle())

    async def _settle(self) -> None:
        with suppress(OSError):  # it has been deleted already
            await asyncio.to_thread(lambda: [*map(sync_path, (self.folder / "disk", self.folder, self.folder.parent))])
            await self._host.ledger.database.sync()

    async def durable(self) -> None:
        """Wait until the sandbox itself would survive a power cut, before saying that a file in it would."""
        if self._settling and not self._settling.done():
            await asyncio.shield(self._settling)

    def run_on(self, vm: Vm) -> None:
        self.vm, self._channel, vm.on_failure = vm, vm.channel, self.fail
        if vm.failure:
            self.fail(vm.failure)

    def fail(self, reason: str) -> None:
        if "fail" in lifecycle.MOVES[self.record.state]:
            log.warning("%s failed: %s", self.id, reason)
            with suppress(ServiceUnavailable):
                self._move("fail", failure=reason)
            self._lose_processes(self._ended())

    def lose_memory(self, notice: str) -> None:
        self._move("stop", notice=notice, resume_from=None)
        self._lose_processes(Conflict(notice, reason="processes_lost"))

    def _lose_processes(self, error: PodbayError) -> None:
        self._host.network.detach(self.id)
        self.history.follow(None)
        self.commands.end(error)
        self._sever(error)

    def _sever(self, error: PodbayError) -> None:
        self.mounts.stop()
        if channel := self._channel:
            self._channel = None
            channel.fail(error)

    def _ended(self) -> Conflict:
        state = self.record.state
        cause = self.record.failure if state == State.FAILED else "it was deleted"
        message = "the sandbox is still starting" if state == State.CREATING else f"the sandbox has ended: {cause}"
        return Conflict(message, reason="sandbox_not_running", state=state)

    def _move(self, move: str, **changes: object) -> None:
        self._host.ledger.update_sandbox(self.record, state=lifecycle.after(self.record.state, move), **changes)

    @asynccontextmanager
    async def _making(self, move: str) -> AsyncIterator[None]:
        """Calls that come meanwhile wait, and then wake it again."""
        async with self._changing:
            lifecycle.after(self.record.state, move)
            self._leaving = True
            try:
                yield
            finally:
                self._leaving = False

    async def pause(self, *, until_room: bool = False) -> None:
        """With `until_room`, nothing wakes it while the host is short of disk."""
        async with self._making("pause"):
            self._wants_room |= until_room
            if self.vm and self.record.state == State.RUNNING:
                await self.vm.freeze()
                self._move("pause")

    async def suspend(self, *, if_unused: bool = False) -> None:
        async with self._making("suspend"):
            if not (if_unused and self.clients):
                await self._suspend(Kind.SUSPEND)

    async def stop(self) -> None:
        """Keep only its disk. The snapshot that is taken first has the rest."""
        async with self._making("stop"):
            await self._suspend(Kind.SUSPEND)
            if self.record.resume_from:
                with self._host.snapshots.borrow(
                    snapshot := self._host.snapshots.get(self.tenant, self.record.resume_from)
                ):
                    await revival.lay_disk(self._host, snapshot, self.folder)
            self._move("stop", resume_from=None)
            self._lose_processes(Conflict("the sandbox was stopped", reason="processes_lost"))
            await self._host.ledger.database.sync()

    async def wake(self) -> None:
        async with self._making("wake"):
            await self._wake()
        self.used_at = time.monotonic()

    async def snapshot(self, name: str | None = None, kind: str = Kind.MANUAL) -> SnapshotRecord:
        """It is whole on disk when this returns. The sandbox stays in the state that it was in."""
        library = self._host.snapshots
        async with self._changing:
            lifecycle.after(self.record.state, "roll back")
            library.require_free_name(self.tenant, name)
            if kind == Kind.MANUAL:
                self._host.quotas.require(self.tenant, snapshots=library.ledger.count(self.tenant, kind) + 1)
            if name and self._host.catalog.knows(name, self.tenant):
                raise Conflict(f"there is a template named {name!r}", field="name")
            if self.record.resume_from:
                snapshot = library.copy(library.get(self.tenant, self.record.resume_from), self.id, kind, name)
                await self._host.ledger.database.sync()
                return snapshot
            if not (self.vm and self.record.state in LIVE):
                return await self.history.take_files(kind, name)
            async with self._thawed(self.vm):
                return await self.history.take(self.vm, kind, name)

    async def rollback(self, target: SnapshotRecord) -> SnapshotRecord:
        """Go back to a snapshot of this sandbox. Returns the one that would undo that."""
        if target.sandbox_id != self.id:
            raise NotFound(f"{target.id} is a snapshot of another sandbox; fork it, or use it as a template")
        library = self._host.snapshots
        start = partial(revival.ahead_of_rollback, self._host, target)
        with library.borrow(target):
            async with (
                self._making("roll back"),
                berth(self._host, start, target) as ahead,
            ):
                if self.record.resume_from:
                    undo = library.copy(library.get(self.tenant, self.record.resume_from), self.id, Kind.UNDO, None)
                else:
                    undo = await self._suspend(Kind.UNDO, ahead) or await self.history.take_files(Kind.UNDO, None)
                self._move("roll back", resume_from=self.record.resume_from or undo.id, failure=None)
                self._sever(Conflict("the sandbox was rolled back", reason="rolled_back"))
                # Until this has worked, it is suspended just as it was.
                await self._start(target, ahead=ahead)
                return undo

    @asynccontextmanager
    async def _thawed(self, vm: Vm) -> AsyncIterator[None]:
        """A capture needs the agent, even of a sandbox that is paused."""
        await vm.thaw_if_frozen()
        try:
            yield
        finally:
            if self.record.state == State.PAUSED and not vm.failure:
                await vm.freeze()

    async def _suspend(self, kind: str, successor: Berth | None = None, *, retry: bool = True) -> SnapshotRecord | None:
        if not ((vm := self.vm) and self.record.state in LIVE):
            return None
        try:
            async with (
                self._thawed(vm),
                self.history.taking(vm, kind, None, stay=True, successor=successor) as snapshot,
            ):
                await in_thread(sync_path, self.folder / "disk")
                self._move("suspend", resume_from=snapshot.id)
                self._host.network.detach(self.id)
                self.mounts.stop()
                self.vm = None
                await revival.together(vm.retire(), self._host.ledger.database.sync())
        except Corrupt:
            if not retry:
                raise
            return await self._suspend(kind, successor, retry=False)
        self.history.follow(None)
        (self.folder / "disk").rename(self.folder / f"disk.{snapshot.id}")
        await in_thread(shutil.rmtree, self.folder / revival.MAPPED, ignore_errors=True)
        return snapshot

    async def _wake(self) -> None:
        if self.gone.is_set():
            raise ServiceUnavailable("the server is stopping")
        if self._wants_room and (shortage := self._host.capacity.disk_shortage()):
            raise CapacityUnavailable(f"the sandbox was paused, since it is filling the host's disk: {shortage}")
        self._wants_room = False
        if self.vm and self.record.state in LIVE:
            await self.vm.thaw_if_frozen()
            if self.record.state == State.PAUSED:
                self._move("wake")
        else:
            await self._start(
                self._host.snapshots.get(self.tenant, self.record.resume_from) if self.record.resume_from else None
            )

    async def start_as_copy(self, snapshot: SnapshotRecord, ahead: Berth | None) -> None:
        """If it has siblings, their memory has been laid already."""
        async with self._making("wake"):
            await self._start(snapshot, is_copy=True, ahead=ahead)

    async def _start(
        self, snapshot: SnapshotRecord | None, *, is_copy: bool = False, ahead: Berth | None = None
    ) -> None:
        self.history.follow(snapshot)
        try:
            if self.vm:  # one that has failed may not have gone yet
                await self.vm.destroy()
            async with self._host.capacity.admit(Claim(self.tenant, self.shape, self.id)):
                await self._revive(snapshot, is_copy, ahead)
        except BaseException as error:
            self._host.network.detach(self.id)
            self.history.follow(None)
            self._sever(Conflict(f"the sandbox could not be woken: {error}", reason="sandbox_not_running"))
            if self.record.state == State.RUNNING:
                self.fail(str(error))
            if isinstance(error, OSError):
                raise explain(error, "the sandbox could not be started") from error
            raise
        self.history.taken_at = self.used_at = time.monotonic()
        for stale in self.folder.glob("disk.*"):
            await in_thread(stale.unlink)

    async def _revive(self, snapshot: SnapshotRecord | None, is_copy: bool, ahead: Berth | None) -> None:
        host, name = self._host, hostname(self.id) if is_copy else None
        about = About.model_validate(snapshot.about) if snapshot else None
        obstacle = await revival.obstacle(host, about) if about else None
        if obstacle or not snapshot or snapshot.id != self.record.resume_from:
            await self.mounts.let_go()
        if snapshot and about and not obstacle:
            if not is_copy:
                shutil.rmtree(self.folder / revival.MAPPED, ignore_errors=True)
            channel = self._channel or Channel()
            vm, hold, driver = await revival.restore(host, snapshot, self.folder, channel, ahead)
            async with vm.starting():
                if channel is not self._channel:
                    self._channel = channel
                    self.commands.resume(channel, about.commands)
                await vm.connect()
                await self._enter_service(vm, base=about.base, runtime=driver.name, kit=driver.tools)
                await hold.release(**identity(name), volumes=self.mounts.keys)
                if problem := await self._mount(vm, is_copy):
                    host.ledger.update_sandbox(self.record, notice=problem)
                if about.roots != builds.fingerprint(host.catalog.roots):
                    await origins.trust(vm, host.catalog.roots, keep_own=bool(self.config.layered))
            return
        notice = self.record.notice
        if snapshot:
            await revival.lay_disk(host, snapshot, self.folder)
            notice = f"its files are back, but its processes are not: {obstacle}"
        self._lose_processes(Conflict(notice or "the sandbox was stopped", reason="processes_lost"))
        vm, origin = await revival.boot(
            host, revival.pinned(self.record.template, self.record.template_digest), self.shape, self.folder
        )
        async with vm.starting():
            await vm.channel.call("identify", **identity(name, booted=True))
            notice = await self._mount(vm, is_copy) or notice
            await self._enter_service(
                vm, notice, base=origin.saved.name, runtime=origin.driver.name, kit=origin.driver.tools
            )
            await revival.restart_services(host, self.record, vm, self.env)

    async def _mount(self, vm: Vm, is_copy: bool) -> str | None:
        """A sandbox that has spoilt the place of a volume still has to wake, so its owner gets a notice instead."""
        try:
            await self.mounts.mount(vm.channel)
        except PodbayError as error:
            if is_copy:
                raise
            return error.message
        return None

    async def _enter_service(self, vm: Vm, notice: str | None = None, **changes: object) -> None:
        """Recorded before any of its processes runs: from then on the disk, not the snapshot, is the sandbox."""
        self._host.network.attach(self.id, vm)
        await self._host.network.enforce(self.record, lookups_of=self.history.ancestor)
        self._move("wake", resume_from=None, failure=None, notice=notice, **changes)
        self.run_on(vm)
        await self._host.ledger.database.sync()

    async def delete(self) -> None:
        if self.record.state != State.DELETED:
            with suppress(ServiceUnavailable):  # deleting is how a full disk gets room
                self._move("delete")
            self._lose_processes(self._ended())
        if self.vm:
            await self.vm.destroy()
        async with self._changing:
            if self.record.state != State.DELETED:
                await self.commands.settle()
                await self.durable()
                self._lose_processes(self._ended())
                await self.mounts.let_go()
                with suppress(FileNotFoundError):
                    await in_thread(shutil.rmtree, self.folder)
                library = self._host.snapshots
                library.remove([each for each in library.ledger.listing(self.id) if each.name is None])
                self._host.ledger.remove_sandbox(self.record, lifecycle.after(self.record.state, "forget"))
                self._announce_gone()

    async def release(self) -> None:
        """Let go of it as it is, for the next server."""
        error = ServiceUnavailable("the server is stopping")
        self._announce_gone()
        self.commands.release(error)
        if self.vm and not self.vm.failure:
            self.vm.release(error)
        self._sever(error)
        await self.commands.settle()

    def _announce_gone(self) -> None:
        self.gone.set()
        self._host.network.audit.notify(self.id)
