"""One sandbox: its record, its VM, and who is using it."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from podbay.errors import Conflict, ServiceUnavailable
from podbay.machine.channel import Channel
from podbay.machine.driver import MIB
from podbay.machine.vm import Vm
from podbay.sandboxes import lifecycle
from podbay.sandboxes.commands import Commands
from podbay.sandboxes.files import Files
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.network import Network
from podbay.settings import Limits
from podbay.store.ledger import Ledger
from podbay.store.records import SandboxRecord

log = logging.getLogger(__name__)


class Sandbox:
    def __init__(self, record: SandboxRecord, folder: Path, ledger: Ledger, limits: Limits, network: Network) -> None:
        self.id = record.id
        self.record = record
        self.folder = folder
        self.vm: Vm | None = None
        self.commands = Commands(self, ledger, limits.output_mib * MIB)
        self.clients = 0
        self.used_at = time.monotonic()
        self.gone = asyncio.Event()
        """Set when it has been deleted, or this server has let go of it."""
        self._ledger, self._network = ledger, network
        self._changing = asyncio.Lock()

    @property
    def env(self) -> dict[str, str]:
        return self.record.env | self._network.placeholders(self.record)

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
        if self.record.state != State.RUNNING or self.vm is None:
            message = f"the sandbox has ended: {self.record.failure or 'it was deleted'}"
            raise Conflict(message, reason="sandbox_not_running", state=self.record.state)
        return self.vm.channel

    def run_on(self, vm: Vm) -> None:
        self.vm, vm.on_failure = vm, self.fail
        if vm.failure:
            self.fail(vm.failure)

    def fail(self, reason: str) -> None:
        if "fail" in lifecycle.MOVES[self.record.state]:
            log.warning("%s failed: %s", self.id, reason)
            self._network.detach(self.id)
            self._move("fail", failure=reason)

    def _move(self, move: str, **changes: object) -> None:
        """The move has happened or must, so it is made even if it cannot be recorded; deleting frees a full disk."""
        with suppress(ServiceUnavailable):
            self._ledger.update_sandbox(self.record, state=lifecycle.after(self.record.state, move), **changes)

    async def delete(self) -> None:
        if self.record.state != State.DELETED:
            self._move("delete")
        self._network.detach(self.id)
        if self.vm:
            await self.vm.destroy()
        async with self._changing:
            if self.record.state != State.DELETED:
                await self.commands.settle()
                with suppress(FileNotFoundError):
                    await asyncio.to_thread(shutil.rmtree, self.folder)
                self._ledger.remove_sandbox(self.id)
                self.record.state = lifecycle.after(self.record.state, "forget")
                self.gone.set()
                self._network.audit.notify(self.id)

    async def release(self) -> None:
        """Let go of it, still running, for the next server."""
        if self.vm and not self.vm.failure:
            self.vm.release(ServiceUnavailable("the server is stopping"))
        await self.commands.settle()
        self.gone.set()
        self._network.audit.notify(self.id)
