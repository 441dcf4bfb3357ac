"""What a VMM has to offer. Everything else about a VM is the same whichever one runs it."""

from __future__ import annotations

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from podbay.machine.cell import Cell
from podbay.machine.jail import Jail

MIB = 1024 * 1024

# The guest is root in its own kernel, so hardening that kernel against it would only cost time.
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 reboot=t mitigations=off nokaslr init_on_alloc=0 audit=0 lsm=landlock,yama,bpf "
    "nowatchdog rcupdate.rcu_cpu_stall_suppress=1 transparent_hugepage=never i8042.noaux i8042.nokbd preempt=none "
    "randomize_kstack_offset=off hardened_usercopy=off psi=0 cryptomgr.notests net.ifnames=0 "
    # Python would ask for entropy before there is a driver to give it. Every copy shares the agent's seed in any case.
    "PYTHONHASHSEED=1"
)


@dataclass(frozen=True)
class Shape:
    vcpu: int = 1
    memory_mib: int = 1024
    disk_mib: int = 10240


@dataclass(frozen=True)
class Blueprint:
    """A VM's hardware. Its writable disk is the file `disk` in its folder."""

    shape: Shape
    image: Path
    """The template's read-only root file system."""
    initramfs: Path


class Extent(NamedTuple):
    offset: int
    """Where it belongs, in the guest's memory or disk."""
    length: int
    position: int
    """Where its bytes are, in the file that comes with it."""


class Changes(NamedTuple):
    """Extents in rising order, each a whole number of pages, and a file with their bytes. The receiver closes that."""

    extents: list[Extent]
    file: BinaryIO


Pieces = list[tuple[int, memoryview]]
"""Bytes, each with its offset."""


class Machine(ABC):
    def __init__(self, cell: Cell) -> None:
        self.cell = cell

    @abstractmethod
    async def dial(self) -> socket.socket:
        """A new connection to the agent."""

    @abstractmethod
    async def freeze(self) -> None: ...

    @abstractmethod
    async def thaw(self) -> None: ...

    @abstractmethod
    async def save(self) -> None:
        """Leave the files `memory` and `state` in the folder of a machine that was booted and is now frozen."""

    async def prepare_capture(self, *, everything: bool) -> None:  # noqa: B027
        """Do as much of the coming capture as can be done while the guest runs."""

    @abstractmethod
    async def capture(self, *, everything: bool) -> tuple[bytes, Changes]:
        """A frozen machine's device state, and at least the pages that changed since the last capture or the restore.

        With `everything`, the pages are all that may differ from the file that it was restored from.
        """

    def forget_capture(self) -> None:  # noqa: B027
        """Let go of what `prepare_capture` made."""

    @abstractmethod
    async def grow_disk(self, size: int) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Close the connections to the VMM."""


class Driver(ABC):
    name: str
    """The runtime's name, as users see it."""

    def __init__(self, jail: Jail) -> None:
        self.jail = jail

    @property
    def tools(self) -> str:
        """Names the kit and the VMM. Sandboxes and snapshots record it, so an upgrade of either costs them nothing."""
        return self.jail.kit.id

    @abstractmethod
    def signature(self, shape: Shape) -> object:
        """All that has to be equal, beside the kit, for a saved machine to load."""

    @abstractmethod
    async def boot(self, folder: Path, blueprint: Blueprint) -> Machine: ...

    @abstractmethod
    async def restore(self, folder: Path, blueprint: Blueprint, saved: Path) -> Machine:
        """Run a copy of the machine that was saved in the folder `saved`, mapping its memory privately."""

    @abstractmethod
    async def adopt(self, cell: Cell) -> Machine:
        """Take over a machine that an earlier server started."""


class Patching(Driver):
    """A driver whose VMM can be written to before it runs, which spares a small restore the copy of a memory file."""

    @abstractmethod
    async def restore_patched(
        self, folder: Path, blueprint: Blueprint, memory: Path, contents: Awaitable[tuple[bytes, Pieces]]
    ) -> Machine:
        """Like `restore`, with a device state, and pages to write over the private mapping of `memory`.

        The VMM starts while they are awaited. The disk needs its size at once, and its contents only by then.
        """
