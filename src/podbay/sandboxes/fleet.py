"""All the sandboxes of this server: making them, finding them, and taking them back after a restart."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from podbay.errors import Conflict, InvalidRequest, NotFound, PodbayError
from podbay.gateway import Secret
from podbay.ids import ordered_id
from podbay.machine.cell import Cell
from podbay.machine.driver import Shape
from podbay.machine.jail import Jail
from podbay.machine.vm import Vm
from podbay.sandboxes.capacity import Capacity
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.network import Access, Network
from podbay.sandboxes.pool import Pool
from podbay.sandboxes.sandbox import Sandbox
from podbay.settings import Settings
from podbay.store.ledger import Ledger
from podbay.store.records import Metadata, OperationRecord, SandboxRecord
from podbay.templates.catalog import Catalog
from podbay.templates.origins import SMALLEST_DISK_MIB

log = logging.getLogger(__name__)

# How long an ephemeral sandbox waits for its client, and how much longer after a restart of the server.
_ABANDONED_AFTER = 5
_RESTART_GRACE = 30


@dataclass(frozen=True)
class Order:
    template: str = "base"
    shape: Shape = field(default_factory=Shape)
    name: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)
    ephemeral: bool = False
    access: Access = field(default_factory=Access)


@dataclass(frozen=True)
class Created:
    sandbox: Sandbox
    operation: OperationRecord
    pooled: bool


def operation_on(record: SandboxRecord, verb: str, started: float) -> OperationRecord:
    return OperationRecord(ordered_id("op"), f"{verb}_sandbox", record.id, record.state, started, time.time())


def fit(shape: Shape) -> Shape:
    return replace(shape, disk_mib=max(shape.disk_mib, SMALLEST_DISK_MIB))


class Fleet:
    def __init__(self, folder: Path, settings: Settings, ledger: Ledger, catalog: Catalog, network: Network) -> None:
        folder.mkdir(exist_ok=True)
        self.ledger, self.catalog, self.network = ledger, catalog, network
        self.capacity = Capacity(folder, settings.limits)
        self.pool = Pool(folder, settings.pool, self.capacity, network)
        self._folder, self._settings = folder, settings
        self._sandboxes: dict[str, Sandbox] = {}

    @property
    def running(self) -> int:
        return sum(sandbox.record.state == State.RUNNING for sandbox in self._sandboxes.values())

    def get(self, reference: str) -> Sandbox:
        """Find a sandbox by its id, the start of its id, or its name."""
        if sandbox := self._sandboxes.get(reference):
            return sandbox
        found = self.ledger.find_sandboxes(reference) if reference != "sbx_" else []
        if len(found) > 1:
            raise InvalidRequest(f"more than one sandbox's id starts with {reference}")
        if not found:
            raise NotFound(f"there is no sandbox {reference!r}")
        return self._sandboxes[found[0].id]

    async def create(self, order: Order) -> Created:
        started = time.time()
        self.capacity.require_possible(order.shape)
        if order.name is not None and self.ledger.find_sandboxes(order.name):
            raise Conflict(f"a sandbox named {order.name!r} exists already", field="name")
        with self.capacity.admit(order.shape, self.running):
            origin = await self.catalog.origin(order.template, order.shape)
            fresh = await self.pool.take(origin)
        now = time.time()
        record = SandboxRecord(
            id=fresh.id,
            name=order.name,
            state=State.RUNNING,
            template=origin.template,
            template_digest=origin.digest,
            runtime=origin.driver.name,
            base=origin.saved.name,
            **vars(order.shape),
            env=order.env,
            metadata=order.metadata,
            ephemeral=order.ephemeral,
            **order.access.as_columns(),
            created_at=now,
            updated_at=now,
        )
        operation = operation_on(record, "create", started)
        try:
            self.ledger.add_sandboxes([record], operation)
        except BaseException:
            await self.pool.discard(fresh)
            raise
        sandbox = self._enrol(record)
        sandbox.run_on(fresh.vm)
        if order.access != Access():
            await self.network.enforce(record)
        return Created(sandbox, operation, fresh.pooled)

    def _enrol(self, record: SandboxRecord) -> Sandbox:
        sandbox = Sandbox(record, self._folder / record.id, self.ledger, self._settings.limits, self.network)
        self._sandboxes[record.id] = sandbox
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
        finally:
            await self.network.enforce(sandbox.record)
        await self.ledger.database.sync()

    async def set_secret(self, secret: Secret) -> None:
        self.network.vault.put(secret)
        await asyncio.gather(*(self.network.enforce(each.record) for each in self._holders(secret.name)))
        await self.ledger.database.sync()

    async def remove_secret(self, name: str) -> None:
        """Its holders lose it for good: a later secret of the same name is not theirs."""
        self.network.vault.get(name)
        holders = [sandbox.record for sandbox in self._holders(name)]
        for record in holders:
            self.ledger.update_sandbox(record, secrets=[each for each in record.secrets if each != name])
        self.network.vault.remove(name)
        await asyncio.gather(*map(self.network.enforce, holders))
        await self.ledger.database.sync()

    def _holders(self, secret: str) -> list[Sandbox]:
        return [sandbox for sandbox in self._sandboxes.values() if secret in sandbox.record.secrets]

    async def recover(self) -> None:
        """Take back what the last server left, and clear away VMs that had no owner yet."""
        for record in self.ledger.all_sandboxes():
            self._enrol(record).used_at += _RESTART_GRACE
        strays = [folder for folder in self._folder.iterdir() if folder.name not in self._sandboxes]
        await asyncio.gather(*map(self._clear, strays), *map(self._adopt, list(self._sandboxes.values())))

    @staticmethod
    async def _clear(folder: Path) -> None:
        if cell := Cell.find(folder):
            await cell.destroy()
        shutil.rmtree(folder, ignore_errors=True)

    async def _adopt(self, sandbox: Sandbox) -> None:
        cell = Cell.find(sandbox.folder)
        if cell and sandbox.record.state == State.RUNNING:
            with suppress(OSError, PodbayError):
                vm = Vm(await (await self.catalog.driver(sandbox.record.runtime)).adopt(cell))
                await Jail.reopen(cell)
                self.network.attach(sandbox.id, vm)
                await self.network.enforce(sandbox.record, lookups_of=sandbox.id)
                sandbox.commands.adopt(vm.channel, "")
                sandbox.run_on(vm)
                vm.reconnect()
                return
        if cell:
            await cell.destroy()
        sandbox.fail("its VM stopped while no server was running")
        sandbox.commands.adopt(None, f"the sandbox has ended: {sandbox.record.failure}")
        if sandbox.record.state == State.DELETING:
            await self.delete(sandbox)

    async def sweep(self) -> None:
        """Delete the ephemeral sandboxes whose clients have gone."""
        for sandbox in list(self._sandboxes.values()):
            if (
                sandbox.record.ephemeral
                and not sandbox.clients
                and time.monotonic() - sandbox.used_at > _ABANDONED_AFTER
            ):
                log.info("%s is deleted: its client has gone", sandbox.id)
                await self.delete(sandbox)

    async def release(self) -> None:
        await asyncio.gather(*(sandbox.release() for sandbox in self._sandboxes.values()))
