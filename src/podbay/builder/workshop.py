"""The sandbox in which steps are performed.

Its read-only disk is a sparse file that starts with the worker's tools. Layers and archives are laid after those while
the VM runs, each where it has never read. A new layer is copied back out of its writable disk. So no bulk passes
through the agent, and all that the host handles is opaque to it.
"""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from podbay import wire
from podbay.builder import tools
from podbay.builder.logs import Log, plain
from podbay.errors import CapacityUnavailable, OperationFailed
from podbay.machine.channel import Stream
from podbay.machine.driver import MIB
from podbay.machine.threads import in_thread
from podbay.sandboxes import storage
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.orders import Order
from podbay.sandboxes.sandbox import Sandbox
from podbay.templates import images
from podbay.templates.images import Stretch
from podbay.templates.origins import Starter
from podbay.wire import Json

TEMPLATE = "template-build"
_INPUT_BYTES = 1024 * 1024 * MIB
# Wider than the guest's read-ahead, which would otherwise remember zeros where the next input is to go.
_GAP = 32 * MIB
_QUIET_SECONDS, _PREPARING = 2, "preparing the VM in which steps run. This happens once"
_LONGEST_REPORT = 16 * MIB

Place = tuple[int, int]
_Count = Annotated[int, Field(ge=0, lt=2**50)]


class StepFailed(OperationFailed):
    """The message is the worker's."""


class _Layer(BaseModel):
    size: Annotated[_Count, Field(multiple_of=4096)]
    extents: list[tuple[_Count, _Count, _Count]]
    """Each has an offset in the layer, a length, and a position on the disk."""


class _Report(BaseModel):
    output: str = ""
    error: str | None = None
    layer: _Layer | None = None


class Workshop:
    def __init__(self, fleet: Fleet, sandbox: Sandbox, inputs: int, used: int, stream: Stream, log: Log) -> None:
        self.sandbox, self.inputs = sandbox, inputs
        self._fleet, self._used, self._stream, self._log = fleet, used, stream, log
        self._laid: dict[Stretch, Place] = {}
        self._pending = bytearray()

    def reserve(self, size: int, *, sparse: bool = False) -> Place:
        """Room in `inputs`, to be filled before the worker is told of it."""
        require_room(self._fleet, 0 if sparse else size)
        start = -(-self._used // MIB) * MIB + _GAP
        if start + size > _INPUT_BYTES:
            raise OperationFailed("a stage's layers and files are at most 1 TiB")
        self._used = start + size
        return start, size

    async def lay(self, stretch: Stretch) -> Place:
        if stretch not in self._laid:
            self._laid[stretch] = await self.fill(stretch.size, stretch.copy_to)
        return self._laid[stretch]

    async def stack(self, layers: Sequence[Stretch]) -> list[Place]:
        return [await self.lay(layer) for layer in layers]

    async def fill(self, size: int, write: Callable[[int, int], None]) -> Place:
        """`write` is given a descriptor and a position."""
        place = self.reserve(size)
        await in_thread(write, self.inputs, place[0])
        return place

    async def perform(self, request: Json, target: Path) -> bool:
        """Returns whether anything changed, and so whether `target` is now a layer."""
        await self._stream.send_data(json.dumps(request).encode() + b"\n")
        while not (report := await self._next()).layer:
            self._log.output(report.output)
            if report.error is not None:
                raise StepFailed(plain(report.error[:2000]))
        self._log.flush()
        if report.layer.size:
            require_room(self._fleet, report.layer.size)
            await in_thread(self._collect, report.layer, target)
        return bool(report.layer.size)

    async def _next(self) -> _Report:
        while (end := self._pending.find(b"\n")) < 0 and len(self._pending) < _LONGEST_REPORT:
            if (frame := await self._stream.receive()).kind != wire.DATA:
                raise StepFailed("the worker in its VM ended, as when the VM runs out of memory")
            self._pending += frame.payload
        line, self._pending = self._pending[:end], self._pending[end + 1 :]
        try:
            return _Report.model_validate(json.loads(line))
        except (ValueError, ValidationError, RecursionError):
            raise StepFailed("the worker in its VM sent something that makes no sense") from None

    def _collect(self, layer: _Layer, target: Path) -> None:
        disk, reached = self.sandbox.folder / "disk", 0
        with target.open("wb") as file:
            for offset, length, position in layer.extents:
                if not reached <= offset <= layer.size <= disk.stat().st_size >= position + length:
                    raise StepFailed("the worker in its VM sent something that makes no sense")
                reached = min(offset + length, layer.size)
                Stretch(disk, position, reached - offset).copy_to(file.fileno(), offset)
            file.truncate(min(layer.size, disk.stat().st_size))


def require_room(fleet: Fleet, size: int) -> None:
    status, reserve = os.statvfs(fleet.host.folder), fleet.host.settings.limits.disk_reserve_mib
    if (free := status.f_bavail * status.f_frsize // MIB) - size // MIB < reserve:
        needs = f"{size // MIB} MiB more are needed, {free} are free, and limits.disk_reserve_mib is {reserve}"
        raise CapacityUnavailable(f"the host's disk is too full: {needs}. `podbay prune` frees some")


@asynccontextmanager
async def open_workshop(fleet: Fleet, order: Order, log: Log) -> AsyncIterator[Workshop]:
    """`order` gives its size, tenant, rules and secrets."""
    catalog = fleet.catalog
    async with AsyncExitStack() as stack:
        slow = asyncio.get_running_loop().call_later(_QUIET_SECONDS, log.say, _PREPARING)
        stack.callback(slow.cancel)
        layer = await tools.prepare(catalog.images, (await catalog.runtime()).driver.jail.kit)
        # Saved machines are known by the name of their image's folder, and every build's starts out the same.
        image = await stack.enter_async_context(fleet.host.scratch()) / layer.parent.name / "image"
        image.parent.mkdir()
        await in_thread(images.write, image, tools.CONFIG, [Stretch(layer, 0, layer.stat().st_size)])
        inputs, used = stack.enter_context(image.open("r+b", buffering=0)), image.stat().st_size
        inputs.truncate(_INPUT_BYTES)
        starter = Starter("", lambda vm: nullcontext({}), lambda data: log.output(data.decode(errors="replace")))
        origin = replace(await catalog.save(TEMPLATE, image, order.shape, starter), stocked=False)
        slow.cancel()
        await storage.build_cache(fleet).put(*storage.WORKSHOP, [layer.parent.name, origin.saved.name])
        with catalog.lend(origin) as name:
            habits = {"snapshots": "off", "idle_action": "none"}
            sandbox = (await fleet.create(replace(order, template=name, ephemeral=True, habits=habits))).sandbox
        stack.enter_context(sandbox.in_use())
        stack.push_async_callback(fleet.delete, sandbox)
        channel = await sandbox.channel()
        stream = stack.enter_context(await channel.open("connect", address=tools.ADDRESS, loopback=False))
        await stream.note()
        yield Workshop(fleet, sandbox, inputs.fileno(), used, stream, log)
