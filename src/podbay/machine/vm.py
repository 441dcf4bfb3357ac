"""A running microVM: a machine and the channel to its agent, which fail together."""

from __future__ import annotations

import asyncio
import os
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from podbay import wire
from podbay.errors import Conflict, OperationFailed, PodbayError, ServiceUnavailable
from podbay.machine.cell import printable
from podbay.machine.channel import Channel, outcome
from podbay.machine.disk import copy_sparse, format_disk
from podbay.machine.driver import MIB, Blueprint, Driver, Machine

# Generous, for an emulator on a busy host. A VM that dies is noticed at once in any case.
_PATIENCE = 300
_RECONNECTS_A_SECOND = 20


def identity(hostname: str | None = None, *, booted: bool = False) -> dict[str, str]:
    """New entropy for a guest, and with a host name a new identity too."""
    fields = {"seed": os.urandom(32).hex()} | ({"boot_id": str(uuid.uuid4())} if booted or hostname else {})
    return fields | ({"hostname": hostname, "machine_id": uuid.uuid4().hex} if hostname else {})


class Vm:
    def __init__(self, machine: Machine, channel: Channel | None = None) -> None:
        """A `channel` that is given has streams that the guest knows of from an earlier life."""
        self.machine = machine
        self.channel = channel or Channel()
        self.channel.on_lost, self.channel.on_violation = self._lost, self.kill
        self.failure: str | None = None
        self.on_failure: Callable[[str], None] = lambda reason: None
        self._thawed = asyncio.Event()
        self._thawed.set()
        self._reconnecting: asyncio.Task[None] | None = None
        self._losses: list[float] = []
        machine.cell.ended.add_done_callback(lambda ended: self.kill(ended.result()))

    @classmethod
    async def boot(cls, driver: Driver, folder: Path, blueprint: Blueprint) -> Self:
        """Boot from the disk in `folder`, or from a new one."""
        if not (folder / "disk").exists():
            await format_disk(driver.jail.kit, folder, blueprint.shape.disk_mib)
        vm = cls(await driver.boot(folder, blueprint))
        async with vm.starting():
            await vm.connect(clean=True)
        return vm

    @classmethod
    async def restore(
        cls, driver: Driver, folder: Path, blueprint: Blueprint, saved: Path, *, idle: bool = False
    ) -> Self:
        """Run a copy of a machine that was preserved. With `idle`, it starts on spare CPU time alone."""
        if (saved / "disk").exists():
            copy_sparse(saved / "disk", folder / "disk")
        vm = cls(await driver.restore(folder, blueprint, saved))
        async with vm.starting():
            if idle:
                vm.machine.cell.yield_to_others(True)
            await vm.connect(clean=True)
            if (size := blueprint.shape.disk_mib * MIB) > (folder / "disk").stat().st_size:
                await vm.machine.grow_disk(size)
                await vm.channel.call("grow", size=size)
        return vm

    async def preserve(self, target: Path) -> None:
        """End a VM that was booted, leaving the files `memory` and `state` in `target` for `restore`."""
        async with self.starting():
            await self.settle()
            await self.freeze()
            await self.machine.save()
        await self.destroy()
        for name in ("memory", "state"):
            # A copy's VMM reads these under another uid.
            (self.machine.cell.folder / name).rename(target / name).chmod(0o644)

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        """A step after which the VM is either fit for use or gone."""
        try:
            try:
                async with asyncio.timeout(_PATIENCE):
                    yield
            except (PodbayError, OSError) as error:
                reason = await self._diagnose(error)
                raise OperationFailed(f"the sandbox did not start: {reason}") from error
        except BaseException:
            await self.destroy()
            raise

    async def connect(self, *, clean: bool = False) -> None:
        self.channel.disconnect()  # over vsock the agent takes a new connection only when the old one has ended
        await self.channel.connect(await self.machine.dial(), clean=clean)

    async def identify(self, hostname: str) -> None:
        """Give the guest entropy and an identity that no other copy of it has."""
        await self.channel.call("identify", **identity(hostname))

    async def exercise(self, command: str | list[str], *, check: bool = False) -> None:
        """Run a command only for what it leaves behind. With `check`, it has to succeed."""
        tail = b""
        with await self.channel.open("run", id=os.urandom(8).hex(), command=command, env={}) as stream:
            while (frame := await stream.receive()).kind != wire.END:
                tail = (tail + frame.payload)[-500:] if frame.kind == wire.ERRORS else tail
            if outcome(frame).get("code") != 0 and check:
                raise OperationFailed(f"`{str(command)[:80]}` failed: {printable(tail)}")

    async def settle(self) -> None:
        """Let the agent finish with every earlier call, before its state is kept for later."""
        self.channel.write(b"")
        await asyncio.sleep(0.02)

    async def freeze(self) -> None:
        self._thawed.clear()
        self._losses.clear()  # a snapshot may cost a connection, through no fault of the agent's
        await self.machine.freeze()

    async def thaw(self) -> None:
        await self.machine.thaw()
        self._thawed.set()
        self.channel.set_clock()
        if not self.channel.connected and (not self._reconnecting or self._reconnecting.done()):
            self.reconnect()

    async def thaw_if_frozen(self) -> None:
        if not self._thawed.is_set() and not self.failure:
            await self.thaw()

    async def quiet(self) -> None:
        """Hear no more from a frozen guest, and let what has been heard be dealt with."""
        self.channel.disconnect()
        for _ in range(3):
            await asyncio.sleep(0)

    async def retire(self) -> None:
        """End the VM but not its channel, whose calls carry on in the VM that is restored next."""
        self.channel.disconnect()
        self.channel = Channel()
        await self.destroy("it was suspended")

    def kill(self, reason: str) -> PodbayError:
        """End the VM as failed. Returns the error that its calls get."""
        first = self.failure is None
        self.failure = self.failure or reason
        error = Conflict(f"the sandbox has ended: {self.failure}", reason="sandbox_not_running")
        if first:
            self.on_failure(reason)
            self._disconnect(error)
            self.machine.cell.kill()
        return error

    async def destroy(self, reason: str = "it was deleted") -> None:
        self.on_failure = lambda reason: None
        self.machine.cell.yield_to_others(False)
        self.kill(reason)
        await self.machine.cell.destroy()

    def release(self, error: PodbayError) -> None:
        """Let go of the VM, for another server to adopt."""
        self.failure = error.message
        self._disconnect(error)
        self.machine.cell.release()

    def _disconnect(self, error: PodbayError) -> None:
        if self._reconnecting:
            self._reconnecting.cancel()
        self.channel.fail(error)
        self.machine.close()

    def _lost(self) -> None:
        self._losses = [*self._losses[-_RECONNECTS_A_SECOND:], time.monotonic()]
        if len(self._losses) > _RECONNECTS_A_SECOND and self._losses[-1] - self._losses[0] < 1:
            self.kill("its agent keeps closing its connection")
        else:
            self.reconnect()

    def reconnect(self) -> None:
        """Connect again in the background. Calls wait meanwhile, and are replayed."""
        self._reconnecting = asyncio.create_task(self._reconnect())

    async def _reconnect(self) -> None:
        await self._thawed.wait()
        try:
            await self.connect()
        except ServiceUnavailable:  # the next snapshot came before the greeting
            self._lost()
        except (PodbayError, OSError) as error:
            self.kill(await self._diagnose(error))

    async def _diagnose(self, error: Exception) -> str:
        """A dying VMM closes its sockets a moment before it can be asked why."""
        with suppress(TimeoutError):
            ended = await asyncio.wait_for(asyncio.shield(self.machine.cell.ended), 2)
            return self.failure or ended
        return "its agent did not answer" if isinstance(error, TimeoutError) else str(error)
