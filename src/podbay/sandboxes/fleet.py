"""All the sandboxes of this server: making them, finding them, and taking them back after a restart."""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from podbay.errors import Conflict, InvalidRequest, NotFound, OperationFailed, PodbayError
from podbay.gateway import Secret
from podbay.ids import random_id
from podbay.machine.driver import MIB, Shape
from podbay.sandboxes import migration, recovery, revival
from podbay.sandboxes.berth import Berth, berth
from podbay.sandboxes.capacity import Capacity, Claim
from podbay.sandboxes.events import Events
from podbay.sandboxes.history import explain
from podbay.sandboxes.host import Host
from podbay.sandboxes.lifecycle import LIVE, State
from podbay.sandboxes.network import Access, Network
from podbay.sandboxes.orders import Order, heirs_of, operation_on, record_for
from podbay.sandboxes.pool import Pool
from podbay.sandboxes.quotas import Quotas
from podbay.sandboxes.sandbox import Sandbox
from podbay.settings import Settings
from podbay.snapshots.formats import About
from podbay.snapshots.library import Library
from podbay.snapshots.retention import Kind
from podbay.store.ledger import Ledger
from podbay.store.records import OperationRecord, SandboxRecord, SnapshotRecord
from podbay.store.volumes import VolumeLedger, VolumeRecord
from podbay.templates.catalog import Catalog
from podbay.volumes.registry import Volumes

log = logging.getLogger(__name__)

# How much longer an ephemeral sandbox waits for its client after a restart of the server.
_RESTART_GRACE = 30
# A guest that never answers must not keep the server from stopping.
_SUSPEND_SECONDS = 120


@dataclass(frozen=True)
class Created:
    sandbox: Sandbox
    operation: OperationRecord
    pooled: bool


class Fleet:
    def __init__(
        self, folder: Path, settings: Settings, ledger: Ledger, catalog: Catalog, network: Network, snapshots: Library
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.ledger, self.catalog, self.network, self.snapshots = ledger, catalog, network, snapshots
        self.quotas, self.events = Quotas(ledger.database, settings.quota), Events()
        ledger.on_state = self.events.announce
        self.capacity = Capacity(folder, settings.limits, self.quotas, lambda: (each.record for each in self.all()))
        self.pool = Pool(folder, settings.pool, self.capacity, network)
        reserve = settings.limits.disk_reserve_mib * MIB
        self.volumes = Volumes(folder.with_name("volumes"), VolumeLedger(ledger.database), reserve, self.quotas.require)
        self.host = Host(
            folder, settings, ledger, catalog, network, snapshots, self.capacity, self.quotas, self.volumes
        )
        self._sandboxes: dict[str, Sandbox] = {}
        self.stopping = False
        self._to_boot: list[Sandbox] = []

    @property
    def running(self) -> int:
        """How many hold memory."""
        return sum(sandbox.record.state in LIVE for sandbox in self._sandboxes.values())

    def all(self) -> list[Sandbox]:
        return list(self._sandboxes.values())

    def usage(self, tenant: str) -> dict[str, int]:
        """What a tenant has, under the names of its quota."""
        snapshots = self.snapshots.ledger.count(tenant, Kind.MANUAL)
        volumes = self.volumes.usage(tenant)
        stored = {"snapshots": snapshots, "volumes": volumes.volumes, "volume_mib": volumes.size_mib}
        stored["templates"] = len(self.catalog.releases.names(tenant))
        return self.capacity.usage(tenant) | stored | {"secrets": self.network.count_secrets(tenant)}

    def by_id(self, sandbox_id: str) -> Sandbox:
        """Whoever's it is. This is for a caller that holds a token of that sandbox, or is the server."""
        if sandbox := self._sandboxes.get(sandbox_id):
            return sandbox
        raise NotFound(f"there is no sandbox {sandbox_id!r}")

    def get(self, tenant: str, reference: str) -> Sandbox:
        """Find one of a tenant's sandboxes by its id, the start of its id, or its name."""
        if (sandbox := self._sandboxes.get(reference)) and sandbox.tenant == tenant:
            return sandbox
        found = self.ledger.find_sandboxes(tenant, reference) if reference != "sbx_" else []
        if len(found) > 1:
            raise InvalidRequest(f"more than one sandbox's id starts with {reference}")
        if not found:
            raise NotFound(f"there is no sandbox {reference!r}")
        return self._sandboxes[found[0].id]

    def is_ready(self, order: Order) -> bool:
        return self._as_snapshot(order) is not None or self.catalog.is_ready(order.template, order.shape, order.tenant)

    def _as_snapshot(self, order: Order) -> SnapshotRecord | None:
        reference = order.template.removesuffix(":latest")
        if self.catalog.knows(order.template, order.tenant) or not self.snapshots.ledger.find(order.tenant, reference):
            return None
        return self.snapshots.get(order.tenant, reference)

    def _require_free_name(self, order: Order) -> None:
        if order.name is not None and self.ledger.find_sandboxes(order.tenant, order.name):
            raise Conflict(f"a sandbox named {order.name!r} exists already", field="name")

    async def create(self, order: Order) -> Created:
        started = time.time()
        self._require_free_name(order)
        if snapshot := self._as_snapshot(order):
            (sandbox,) = await self._copy(snapshot, {random_id("sbx"): order})
            return self._made(sandbox, "create", started)
        self.capacity.require_possible(order.shape)
        async with self.capacity.admit(Claim(order.tenant, order.shape)):
            origin = await self.catalog.origin(order.template, order.shape, order.tenant)
            fresh = await self.pool.take(origin)
        machine = {"runtime": origin.driver.name, "kit": origin.driver.tools, "base": origin.saved.name}
        record = record_for(
            fresh.id, order, State.RUNNING, template=origin.template, template_digest=origin.digest, **machine
        )
        operation = operation_on(record, "create", started)
        try:
            self._add([record], order, operation)
        except BaseException:
            await self.pool.discard(fresh)
            raise
        sandbox = self._enrol(record)
        sandbox.begin(fresh.vm)
        if order.access != Access():
            await self.network.enforce(record)
        try:
            await sandbox.mounts.mount(fresh.vm.channel)
        except BaseException:
            await asyncio.shield(self.delete(sandbox))
            raise
        return Created(sandbox, operation, fresh.pooled)

    def _add(self, records: list[SandboxRecord], order: Order, operation: OperationRecord | None = None) -> None:
        for mount in order.mounts:  # it may have been deleted since the order was made
            self.volumes.get(order.tenant, mount["volume_id"])
        with self.ledger.database.transaction():
            self.ledger.add_sandboxes(records, operation)
            for record in records if order.access.headers else ():
                self.network.transforms.put(record.id, order.access.headers)

    def _made(self, sandbox: Sandbox, verb: str, started: float) -> Created:
        self.ledger.add_operation(operation := operation_on(sandbox.record, verb, started))
        return Created(sandbox, operation, False)

    async def fork(self, parent: Sandbox, count: int, snapshot: SnapshotRecord | None = None) -> list[Sandbox]:
        """Live copies of a sandbox as it is, or as it was at one of its snapshots. They get its rules of today."""
        if snapshot and snapshot.sandbox_id != parent.id:
            raise NotFound(f"{snapshot.id} is a snapshot of another sandbox")

        def heirs() -> dict[str, Order]:
            return heirs_of(parent.record, self.network.access_of(parent.record), count)

        if snapshot:
            return await self._copy(snapshot, heirs())
        await self.capacity.make_room(Claim(parent.tenant, parent.shape), count)
        async with AsyncExitStack() as stack:
            coming, ahead = asyncio.Future[SnapshotRecord](), None
            if count == 1 and parent.record.state in LIVE:
                start = partial(revival.ahead_of_fork, self.host, parent.record, coming)
                ahead = await stack.enter_async_context(berth(self.host, start))
            machine = parent.vm
            snapshot = await parent.snapshot(kind=Kind.FORK)
            if not coming.cancelled():
                coming.set_result(snapshot)
            # If the parent was restarted meanwhile, it may have another kit or base than the VMM that is waiting.
            return await self._copy(snapshot, heirs(), ahead if parent.vm is machine else None)

    async def receive(self, order: Order, source: AsyncIterable[bytes]) -> Created:
        """Import a sandbox."""
        started, sandbox_id = time.time(), random_id("sbx")
        self._require_free_name(order)
        snapshot = await migration.receive(self.host, order.tenant, sandbox_id, source)
        (sandbox,) = await self._copy(snapshot, {sandbox_id: order})
        return self._made(sandbox, "restore", started)

    async def _copy(
        self, snapshot: SnapshotRecord, orders: dict[str, Order], ahead: Berth | None = None
    ) -> list[Sandbox]:
        """All or none: they are `creating` until all run, and a new server deletes those that it finds so."""
        about = About.model_validate(snapshot.about)
        if any(order.shape not in (Shape(), about.shape) for order in orders.values()):
            raise InvalidRequest("a sandbox that starts from a snapshot has that snapshot's size", field="resources")
        machine = about.model_dump(include={"template", "template_digest", "runtime", "kit", "base"})
        records = [
            record_for(
                each,
                replace(order, shape=about.shape, env=about.env | order.env),
                State.CREATING,
                parent=snapshot.id,
                forked_from=snapshot.sandbox_id if snapshot.sandbox_id != each else None,
                **machine,
            )
            for each, order in orders.items()
        ]
        copies: list[Sandbox] = []
        try:
            with self.snapshots.borrow(snapshot), ExitStack() as stack:
                await self.capacity.make_room(Claim(snapshot.tenant, about.shape), len(records))
                self._add(records, next(iter(orders.values())))
                copies += map(self._enrol, records)
                for copy in copies:
                    stack.enter_context(copy.in_use())
                    copy.folder.mkdir()
                if len(copies) > 1 and not await revival.obstacle(self.host, about):
                    await revival.lay_memory(self.host, snapshot, *(copy.folder for copy in copies))
                await revival.together(*(self._start_copy(copy, snapshot, ahead) for copy in copies))
            if broken := next((copy.record for copy in copies if copy.record.state != State.CREATING), None):
                raise OperationFailed(f"a copy did not start: {broken.failure or 'it was deleted'}")
            self.ledger.set_state(records, State.RUNNING)
        except BaseException as error:
            await asyncio.gather(*map(self.delete, copies), return_exceptions=True)
            if isinstance(error, OSError):
                raise explain(error, "the sandbox could not be copied") from error
            raise
        await self.ledger.database.sync()
        return copies

    async def _start_copy(self, copy: Sandbox, snapshot: SnapshotRecord, ahead: Berth | None) -> None:
        async with self.pool.restoring:
            await copy.start_as_copy(snapshot, ahead)

    def _enrol(self, record: SandboxRecord) -> Sandbox:
        sandbox = self._sandboxes[record.id] = Sandbox(record, self.host)
        return sandbox

    async def delete(self, sandbox: Sandbox) -> OperationRecord:
        started = time.time()
        await sandbox.delete()
        self._sandboxes.pop(sandbox.id, None)
        operation = operation_on(sandbox.record, "delete", started)
        self.ledger.add_operation(operation)
        return operation

    async def set_access(self, sandbox: Sandbox, access: Access) -> None:
        """Returns when it is enforced, and would be after a power cut."""
        try:
            self.ledger.update_sandbox(sandbox.record, **access.as_columns())
            self.network.transforms.put(sandbox.id, access.headers)
        finally:
            await self.network.enforce(sandbox.record)
        await self.ledger.database.sync()

    async def set_secret(self, tenant: str, secret: Secret) -> None:
        if secret.name not in self.network.vault.kept[tenant]:
            self.quotas.require(tenant, secrets=self.network.count_secrets(tenant) + 1)
        self.network.vault.put(tenant, secret)
        await asyncio.gather(*(self.network.enforce(each.record) for each in self._holders(tenant, secret.name)))
        await self.ledger.database.sync()

    async def remove_secret(self, tenant: str, name: str) -> None:
        """Its holders lose it for good: a later secret of the same name is not theirs."""
        self.network.vault.get(tenant, name)
        holders = [sandbox.record for sandbox in self._holders(tenant, name)]
        for record in holders:
            self.ledger.update_sandbox(record, secrets=[each for each in record.secrets if each != name])
        self.network.vault.remove(tenant, name)
        await asyncio.gather(*map(self.network.enforce, holders))
        await self.ledger.database.sync()

    def _holders(self, tenant: str, secret: str) -> list[Sandbox]:
        return [
            sandbox
            for sandbox in self._sandboxes.values()
            if sandbox.tenant == tenant and secret in sandbox.record.secrets
        ]

    def mounting(self, volume: VolumeRecord) -> list[str]:
        """The sandboxes that have a volume, awake or not."""
        return [each.id for each in self.all() if any(mount["volume_id"] == volume.id for mount in each.record.mounts)]

    async def delete_volume(self, volume: VolumeRecord) -> None:
        if users := self.mounting(volume):
            raise Conflict(f"the volume {volume.name} is mounted in {', '.join(users[:5])}; delete its sandboxes first")
        await self.volumes.delete(volume)

    def remove_snapshot(self, snapshot: SnapshotRecord) -> None:
        if snapshot.id in self._pinned():
            raise Conflict("its sandbox is suspended in this snapshot; wake or delete that first")
        self.snapshots.remove([snapshot])

    def _pinned(self) -> set[str | None]:
        return {sandbox.record.resume_from for sandbox in self._sandboxes.values()}

    async def tidy(self) -> None:
        for sandbox in self.all():
            self.snapshots.thin(sandbox.id, sandbox.record.resume_from)
            await asyncio.sleep(0)
        if self.snapshots.has_garbage:
            await self.snapshots.collect()
        await self.snapshots.keep_within_budget(self._pinned)

    async def recover(self) -> None:
        """Take back what the last server left, and clear away what had no owner yet."""
        await self.volumes.recover()
        sandboxes = [self._enrol(record) for record in self.ledger.all_sandboxes()]
        strays = [folder for folder in self.host.folder.iterdir() if folder.name not in self._sandboxes]
        await asyncio.gather(*map(recovery.clear, strays))
        for sandbox in sandboxes:
            sandbox.used_at += _RESTART_GRACE * sandbox.record.ephemeral
        lost = await asyncio.gather(*(recovery.adopt(self.host, sandbox) for sandbox in sandboxes))
        self._to_boot = list(itertools.compress(sandboxes, lost))
        await asyncio.gather(
            *(self.delete(each) for each in sandboxes if each.record.state in (State.CREATING, State.DELETING))
        )
        unnamed = (each for each in self.snapshots.ledger.listing() if each.name is None)
        self.snapshots.remove([each for each in unnamed if each.sandbox_id not in self._sandboxes])

    async def boot_lost(self) -> None:
        """One at a time. Any that is used meanwhile boots then."""
        for sandbox in self._to_boot:
            if sandbox.record.state == State.STOPPED and not sandbox.record.ephemeral:
                with _logging_failure(sandbox, "booted"):
                    await sandbox.wake()

    async def release(self, *, suspend: bool = True) -> None:
        """Let go of every sandbox. One that is not suspended, or cannot be, is left running for the next server."""
        self.stopping = True

        async def put_away(sandbox: Sandbox) -> None:
            async with self.pool.restoring:
                if suspend and sandbox.record.state in LIVE:
                    with _logging_failure(sandbox, "suspended"):
                        await asyncio.wait_for(sandbox.suspend(), _SUSPEND_SECONDS)
                await sandbox.release()

        while waiting := [sandbox for sandbox in self.all() if not sandbox.gone.is_set()]:
            await asyncio.gather(*map(put_away, waiting))


@contextmanager
def _logging_failure(sandbox: Sandbox, done: str) -> Iterator[None]:
    try:
        yield
    except (PodbayError, OSError) as error:
        log.warning("%s could not be %s: %s", sandbox.id, done, error)
