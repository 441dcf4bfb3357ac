"""What keeps one sandbox from taking the process for itself."""

from __future__ import annotations

import asyncio
import time

QUANTUM = 256 * 1024

_BYTES_PER_SECOND = 500e6
_LONG_SECONDS = 0.005


class Share:
    """Gives a sandbox about one quantum of work in each turn of the loop, however many connections it has.

    Work is counted in bytes copied. With no competition the turns are empty, so nothing is slowed.
    """

    def __init__(self) -> None:
        self._spent = 0
        self._queue = asyncio.Lock()

    async def spend(self, work: int) -> None:
        if self._spent + work > QUANTUM or self._queue.locked():
            async with self._queue:
                if self._spent + work > QUANTUM:
                    await asyncio.sleep(0)
                    self._spent = 0
                self._spent += work
        else:
            self._spent += work

    async def spend_time(self, seconds: float) -> None:
        """For work that cannot be priced ahead. After a long piece, the others get as long to themselves."""
        if seconds < _LONG_SECONDS:
            await self.spend(int(seconds * _BYTES_PER_SECOND))
        else:
            async with self._queue:
                await asyncio.sleep(seconds)


class Rate:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: float) -> None:
        self._per_second = self._tokens = per_second
        self._filled = time.monotonic()

    def take(self) -> float:
        """Take a token, and return how long to wait before the next."""
        now = time.monotonic()
        self._tokens = min(self._per_second, self._tokens + (now - self._filled) * self._per_second) - 1
        self._filled = now
        return max(0.0, -self._tokens / self._per_second)
