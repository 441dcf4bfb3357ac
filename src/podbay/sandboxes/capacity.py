"""Decides whether the host, and a tenant's quota, have room for one more VM."""

from __future__ import annotations

import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from podbay.errors import CapacityUnavailable, InvalidRequest
from podbay.machine.driver import MIB, Shape
from podbay.sandboxes.lifecycle import LIVE, State
from podbay.sandboxes.quotas import Quotas
from podbay.settings import Limits
from podbay.store.records import SandboxRecord

IDLE_VM_MIB = 64
"""What a restored VM is counted as. Its memory is shared with its template until it writes."""

_IN_MEMORY = frozenset((*LIVE, State.CREATING))


def memory_mib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) // 1024


class Claim(NamedTuple):
    tenant: str
    shape: Shape
    sandbox_id: str | None = None
    """None for one that does not exist yet."""


async def _nothing() -> bool:
    return False


class Room:
    """What the host has free."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder, self._limits = folder, limits
        self._total_mib = memory_mib("MemTotal")
        self._starting: list[Claim] = []

    def require_possible(self, shape: Shape) -> None:
        if shape.memory_mib > self._total_mib:
            raise InvalidRequest(f"the host has only {self._total_mib} MiB of memory", field="resources.memory_mib")

    def shortage(self, shape: Shape, count: int = 1) -> str | None:
        return self.memory_shortage(shape.memory_mib + (count - 1) * IDLE_VM_MIB) or self.disk_shortage()

    def memory_shortage(self, wanted_mib: int = 0) -> str | None:
        """A VM is let in if it could use all of its memory without eating into the reserve."""
        needed = wanted_mib + len(self._starting) * IDLE_VM_MIB + self._limits.memory_reserve_mib
        if (free := memory_mib("MemAvailable")) < needed:
            return f"{free} MiB of memory are available, and the sandbox with limits.memory_reserve_mib needs {needed}"
        return None

    def free_disk_mib(self) -> int:
        return shutil.disk_usage(self._folder).free // MIB

    def disk_shortage(self) -> str | None:
        if (free := self.free_disk_mib()) < self._limits.disk_reserve_mib:
            return f"{free} MiB of disk are free, and limits.disk_reserve_mib is {self._limits.disk_reserve_mib}"
        return None


class Capacity(Room):
    def __init__(
        self, folder: Path, limits: Limits, quotas: Quotas, records: Callable[[], Iterable[SandboxRecord]]
    ) -> None:
        super().__init__(folder, limits)
        self.reclaim: Callable[[], Awaitable[bool]] = _nothing
        """Suspends an idle sandbox. Returns whether there was one."""
        self._quotas, self._records = quotas, records

    def usage(self, tenant: str, more: Collection[Claim] = ()) -> dict[str, int]:
        """What a tenant has, with those that are starting, under the names of its quota."""
        claims = [each for each in (*self._starting, *more) if each.tenant == tenant]
        records = [each for each in self._records() if each.tenant == tenant]
        awake = self._awake(records, claims)
        kept: list[SandboxRecord | Shape] = [*records, *(each.shape for each in claims if not each.sandbox_id)]
        return {
            "sandboxes": len(kept),
            "running": len(awake),
            "vcpu": sum(each.vcpu for each in awake),
            "memory_mib": sum(each.memory_mib for each in awake),
            "disk_mib": sum(each.disk_mib for each in kept),
        }

    def load(self) -> float:
        """At 1 the host is full."""
        memory = 1 - (memory_mib("MemAvailable") - self._limits.memory_reserve_mib) / self._total_mib
        return max(memory, len(self._awake(self._records(), self._starting)) / self._limits.sandboxes)

    @staticmethod
    def _awake(records: Iterable[SandboxRecord], claims: Collection[Claim]) -> list[SandboxRecord | Shape]:
        waking = {each.sandbox_id for each in claims}
        held = (each for each in records if each.state in _IN_MEMORY and each.id not in waking)
        return [*held, *(each.shape for each in claims)]

    async def make_room(self, claim: Claim, count: int = 1) -> None:
        """There is room until the caller next waits. Idle sandboxes are suspended for it, if that is what it takes."""
        while True:
            if self._quotas.of(claim.tenant):
                usage = self.usage(claim.tenant, [claim] * count)
                if claim.sandbox_id:  # a tenant that has too many may still wake those
                    del usage["sandboxes"], usage["disk_mib"]
                self._quotas.require(claim.tenant, **usage)
            most = self._limits.sandboxes
            full = len(self._awake(self._records(), [*self._starting, *[claim] * count])) > most
            if not (
                reason := f"limits.sandboxes lets {most} run at once" if full else self.shortage(claim.shape, count)
            ):
                return
            # Suspending frees memory, but takes more disk.
            if self.disk_shortage() or count > most or not await self.reclaim():
                raise CapacityUnavailable(
                    f"the host is full: {reason}. Suspend or delete a sandbox, or try again later"
                )

    @asynccontextmanager
    async def admit(self, claim: Claim) -> AsyncIterator[None]:
        """Hold a place while a VM starts."""
        await self.make_room(claim)
        self._starting.append(claim)
        try:
            yield
        finally:
            self._starting.remove(claim)
