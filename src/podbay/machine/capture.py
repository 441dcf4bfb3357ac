"""The one capture: a VM's devices, changed pages and changed disk blocks, all as of the same instant."""

from __future__ import annotations

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from podbay import wire
from podbay.errors import OperationFailed
from podbay.machine import disk
from podbay.machine.channel import Stream
from podbay.machine.driver import Changes, Extent
from podbay.machine.threads import in_thread
from podbay.machine.vm import Vm

T = TypeVar("T")

_PAGE = 4096
# The guest first writes out what it has cached, which may be most of its memory.
_PATIENCE = 600


class Hold:
    """The stream on which the agent keeps the guest's disk and processes still."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    @property
    def mark(self) -> tuple[int, int]:
        """What `Channel.adopt` needs to take it over, in a copy of the guest."""
        return self.stream.number, self.stream.inbox.used

    async def _ask(self, **fields: object) -> None:
        await self.stream.send(wire.NOTE, wire.to_note(fields))
        await self.stream.note()

    async def changed_stretches(self, size: int) -> list[tuple[int, int]]:
        stretches: list[tuple[int, int]] = []
        while (more := (await self.stream.note()).get("stretches")) != []:
            for each in more if isinstance(more, list) else [None]:
                match each:
                    case [int(start), int(end)] if (
                        (stretches[-1][1] if stretches else 0) <= start < end <= size
                        and not (start | end) % _PAGE
                        and len(stretches) < 2**16
                    ):
                        stretches.append((start, end))
                    case _:
                        raise wire.Violation("its list of changed blocks is malformed")
        return stretches

    async def freeze_processes(self) -> None:
        await self._ask()

    async def release(self, **identity: object) -> None:
        with self.stream:
            await self._ask(**identity)


@dataclass(frozen=True)
class Capture(Generic[T]):
    state: bytes
    memory: Changes
    disk: Changes
    hold: tuple[int, int]
    noted: T
    pause: float
    """For how many seconds the guest's processes stood still."""


@asynccontextmanager
async def capture(vm: Vm, note: Callable[[], T], *, everything: bool, stay: bool = False) -> AsyncIterator[Capture[T]]:
    """Capture what changed since the last time, or with `everything` all that is the VM's own.

    `note` is called while the guest is frozen. The guest runs again before the block does, or with `stay` after it,
    unless the block has retired the VM.
    """
    folder = vm.machine.cell.folder
    async with AsyncExitStack() as stack:
        disk_copy = stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))  # noqa: SIM115
        stack.callback(vm.machine.forget_capture)
        hold = Hold(stack.enter_context(await vm.channel.open("hold")))
        async with _in_time():
            stretches = await hold.changed_stretches((folder / "disk").stat().st_size)
            blocks = await in_thread(_copy_disk, folder / "disk", disk_copy, None if everything else stretches)
            await vm.machine.prepare_capture(everything=everything)
            started = time.perf_counter()
            await hold.freeze_processes()
        stack.push_async_callback(vm.thaw_if_frozen)
        await vm.freeze()
        state, memory = await vm.machine.capture(everything=everything)
        stack.enter_context(memory.file)
        if stay:
            await vm.quiet()
        noted, mark = note(), hold.mark
        if not stay:
            await vm.thaw()
            async with _in_time():
                await hold.release(frozen=False)
        yield Capture(state, memory, blocks, mark, noted, time.perf_counter() - started)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_PATIENCE):
            yield
    except TimeoutError:
        raise OperationFailed("the sandbox's agent did not answer", reason="agent_unresponsive") from None


def _copy_disk(source: Path, target: BinaryIO, stretches: list[tuple[int, int]] | None) -> Changes:
    """The guest runs meanwhile, but its writes are held back."""
    with source.open("rb") as reader:
        stretches = list(disk.extents(reader.fileno())) if stretches is None else stretches
        for start, end in stretches:
            disk.copy_data(reader.fileno(), target.fileno(), start, end)
    target.truncate(source.stat().st_size)
    return Changes([Extent(start, end - start, start) for start, end in stretches], target)
