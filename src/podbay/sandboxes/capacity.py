"""Decides whether the host has room for one more VM."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from podbay.errors import CapacityUnavailable, InvalidRequest
from podbay.machine.driver import MIB, Shape
from podbay.settings import Limits

IDLE_VM_MIB = 64
"""What a restored VM is counted as. Its memory is shared with its template until it writes."""


def memory_mib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) // 1024


class Capacity:
    def __init__(self, folder: Path, limits: Limits, running: Callable[[], int] = int) -> None:
        self._running = running
        self._folder, self._limits = folder, limits
        self._total_mib = memory_mib("MemTotal")
        self._starting = 0

    def require_possible(self, shape: Shape) -> None:
        if shape.memory_mib > self._total_mib:
            raise InvalidRequest(f"the host has only {self._total_mib} MiB of memory", field="resources.memory_mib")

    def shortage(self, shape: Shape, count: int = 1) -> str | None:
        """A VM is let in if it could use all of its memory without eating into the reserve."""
        needed = shape.memory_mib + (self._starting + count - 1) * IDLE_VM_MIB + self._limits.memory_reserve_mib
        if (free := memory_mib("MemAvailable")) < needed:
            return f"{free} MiB of memory are available, and the sandbox with limits.memory_reserve_mib needs {needed}"
        return self.disk_shortage()

    def disk_shortage(self) -> str | None:
        if (free := shutil.disk_usage(self._folder).free // MIB) < self._limits.disk_reserve_mib:
            return f"{free} MiB of disk are free, and limits.disk_reserve_mib is {self._limits.disk_reserve_mib}"
        return None

    def require_room(self, shape: Shape, count: int = 1) -> None:
        most = self._limits.sandboxes
        full = f"limits.sandboxes lets {most} run at once" if self._running() + self._starting + count > most else None
        if reason := full or self.shortage(shape, count):
            raise CapacityUnavailable(f"the host is full: {reason}. Suspend or delete a sandbox, or try again later")

    @contextmanager
    def admit(self, shape: Shape) -> Iterator[None]:
        """Hold a place while a VM starts."""
        self.require_room(shape)
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1
