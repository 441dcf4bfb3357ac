"""Supplies new VMs: from a stock of warmed, frozen ones, or else restored on the spot. None serves two owners."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from podbay.errors import PodbayError
from podbay.ids import random_id
from podbay.machine.vm import Vm
from podbay.sandboxes.capacity import IDLE_VM_MIB, Capacity
from podbay.sandboxes.network import Network
from podbay.settings import PoolSettings
from podbay.templates.origins import Origin

log = logging.getLogger(__name__)

# An emulator translates code the first time that it runs. These cover the kernel's, the agent's and the shell's part
# in any command.
_WARM_UP: tuple[str | list[str], ...] = (["true"], "echo; ls", ["true"])
# The first commands of the sandbox that was just taken come first.
_REFILL_DELAY = 0.1
_UNUSED_FOR = 1800


@dataclass
class Fresh:
    """A VM that has its identity and no owner yet."""

    id: str
    vm: Vm
    pooled: bool


@dataclass
class _Shelf:
    ready: deque[Fresh] = field(default_factory=deque)
    wanted_at: float = 0


def hostname(sandbox_id: str) -> str:
    return f"podbay-{sandbox_id[4:16]}"


class Pool:
    def __init__(self, folder: Path, settings: PoolSettings, capacity: Capacity, network: Network) -> None:
        self._network = network
        self._folder, self._settings, self._capacity = folder, settings, capacity
        self._shelves: dict[Origin, _Shelf] = {}
        self._wanted = asyncio.Event()
        self.taking = Counter[str]()
        """The digests of the images whose VMs are on their way to an owner."""
        # More restores at once than there are processors only make each of them late.
        self.restoring = asyncio.Semaphore(2 * len(os.sched_getaffinity(0)))

    @property
    def ready(self) -> int:
        return sum(len(shelf.ready) for shelf in self._shelves.values())

    def want(self, origin: Origin) -> _Shelf:
        shelf = self._shelves.get(origin) or self._shelves.setdefault(origin, _Shelf())
        shelf.wanted_at = time.monotonic()
        self._wanted.set()
        return shelf

    async def take(self, origin: Origin) -> Fresh:
        self.taking[origin.digest] += 1
        try:
            return await self._take(origin)
        finally:
            self.taking -= Counter([origin.digest])

    async def _take(self, origin: Origin) -> Fresh:
        shelf = self.want(origin) if origin.stocked else _Shelf()
        while shelf.ready:
            fresh = shelf.ready.popleft()
            try:
                await fresh.vm.thaw()
                return fresh
            except PodbayError:
                await self.discard(fresh)
        async with self.restoring:
            return await self._start(origin, for_stock=False)

    async def discard(self, fresh: Fresh) -> None:
        self._network.detach(fresh.id)
        await fresh.vm.destroy()
        shutil.rmtree(self._folder / fresh.id, ignore_errors=True)

    async def keep_stocked(self) -> None:
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(60):
                        await self._wanted.wait()
                self._wanted.clear()
                await asyncio.sleep(_REFILL_DELAY)
                try:
                    while await self._adjust():
                        pass
                except (PodbayError, OSError) as error:
                    log.warning("the pool could not be refilled: %s", error)
        finally:
            await self.empty()

    async def empty(self, digests: Collection[str] | None = None) -> None:
        """Stop keeping VMs: any, or those of some images."""
        shelves = [self._shelves.pop(each) for each in [*self._shelves] if digests is None or each.digest in digests]
        stock = [shelf.ready.pop() for shelf in shelves for _ in range(len(shelf.ready))]
        await asyncio.gather(*map(self.discard, stock))

    async def _adjust(self) -> bool:
        """Add or remove one VM, if that brings the stock nearer to its targets. The latest in use get the budget."""
        budget, short = self._settings.memory_mib // IDLE_VM_MIB, []
        for rank, (origin, shelf) in enumerate(sorted(self._shelves.items(), key=lambda each: -each[1].wanted_at)):
            in_use = rank == 0 or time.monotonic() - shelf.wanted_at < _UNUSED_FOR
            target = min(self._settings.size, budget) if in_use else 0
            budget -= target
            if spare := next((each for n, each in enumerate(shelf.ready) if n >= target or each.vm.failure), None):
                shelf.ready.remove(spare)
                await self.discard(spare)
                return True
            if len(shelf.ready) < target and not self._capacity.shortage(origin.blueprint.shape):
                short.append(origin)
        if short:
            fresh = await self._start(short[0], for_stock=True)
            if short[0] in self._shelves:
                self._shelves[short[0]].ready.append(fresh)
            else:
                await self.discard(fresh)
        return bool(short)

    async def _start(self, origin: Origin, *, for_stock: bool) -> Fresh:
        sandbox_id = random_id("sbx")
        folder = self._folder / sandbox_id
        folder.mkdir()
        try:
            vm = await Vm.restore(origin.driver, folder, origin.blueprint, origin.saved, idle=for_stock)
            async with vm.starting():
                self._network.attach(sandbox_id, vm)
                await vm.identify(hostname(sandbox_id))
                if for_stock:
                    for command in _WARM_UP:
                        await vm.exercise(command)
                    await vm.settle()
                    await vm.freeze()
                    vm.machine.cell.yield_to_others(False)
        except BaseException:
            self._network.detach(sandbox_id)
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return Fresh(sandbox_id, vm, for_stock)
