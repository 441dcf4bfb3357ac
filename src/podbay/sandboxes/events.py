"""The recent changes of state of every sandbox, for those who follow them."""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator
from typing import NamedTuple

from podbay.store.records import SandboxRecord

log = logging.getLogger(__name__)

_KEPT = 10_000


class Event(NamedTuple):
    number: int
    at: float
    tenant: str
    sandbox_id: str
    name: str | None
    state: str
    reason: str | None


class Events:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        # Numbers go on from the time, so one from an earlier server is older than all that this one has.
        self.last = time.time_ns() // 1000
        self._recent: deque[Event] = deque(maxlen=_KEPT)
        self._more = asyncio.Event()

    def announce(self, record: SandboxRecord) -> None:
        self.last += 1
        self.counts[record.state] += 1
        reason = record.failure or record.notice
        fields = {"sandbox": record.id, "tenant": record.tenant, "state": record.state}
        log.log(
            logging.DEBUG if record.state == "deleting" else logging.INFO,
            "%s is %s",
            record.id,
            record.state,
            extra=fields,
        )
        self._recent.append(Event(self.last, time.time(), record.tenant, record.id, record.name, record.state, reason))
        self._more.set()
        self._more.clear()

    async def follow(self, after: int) -> AsyncGenerator[list[Event] | None]:
        """Batches, in order. None stands for events that are no longer known."""
        while True:
            if after == self.last:
                await self._more.wait()
            count, after = self.last - after, self.last
            known = 0 <= count <= len(self._recent)
            yield [*itertools.islice(reversed(self._recent), count)][::-1] if known else None
