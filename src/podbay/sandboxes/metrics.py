"""The last hour of a sandbox's use of processors, memory and disk. The figures are the guest's own word."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from contextlib import suppress
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from podbay.errors import PodbayError
from podbay.sandboxes.files import Count
from podbay.sandboxes.guest_data import parse
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.sandbox import Sandbox

INTERVAL = 5
_KEPT = 3600 // INTERVAL
_PATIENCE = 2


class Usage(BaseModel):
    memory_bytes: Count
    memory_used_bytes: Count
    memory_cache_bytes: Count
    disk_bytes: Count
    disk_used_bytes: Count


class _Reading(Usage):
    ticks: Count
    idle_ticks: Count


class Sample(Usage):
    at: float
    cpu_percent: float
    """Of all its processors, since the sample before."""


class _History:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=_KEPT)
        self.last: _Reading | None = None


class Metrics:
    """A sandbox is sampled from when it is first tracked or asked about, and only while it is awake."""

    def __init__(self) -> None:
        self._histories: WeakKeyDictionary[Sandbox, _History] = WeakKeyDictionary()

    def track(self, sandbox: Sandbox) -> None:
        self._histories.setdefault(sandbox, _History())

    async def history(self, sandbox: Sandbox) -> list[Sample]:
        self.track(sandbox)
        history = self._histories[sandbox]
        if not history.last:
            await self._sample(sandbox, history)
        if not history.samples:
            await asyncio.sleep(0.1)  # a share of time needs two readings
            await self._sample(sandbox, history)
        return list(history.samples)

    async def collect(self) -> None:
        await asyncio.gather(*(self._sample(*each) for each in list(self._histories.items())))

    @staticmethod
    async def _sample(sandbox: Sandbox, history: _History) -> None:
        # `Sandbox.channel` would wake it, and a sample is no reason to.
        if sandbox.record.state != State.RUNNING or not sandbox.vm:
            return
        with suppress(PodbayError, TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                with await sandbox.vm.channel.open("measure") as stream:
                    reading = parse(_Reading, await stream.note())
            last, history.last = history.last, reading
            if last and reading.ticks > last.ticks:
                idle = (reading.idle_ticks - last.idle_ticks) / (reading.ticks - last.ticks)
                percent = round(100 * min(1, max(0, 1 - idle)), 2)
                history.samples.append(Sample(**vars(reading), at=time.time(), cpu_percent=percent))
