"""What happens to sandboxes by itself: rolling snapshots, suspending the idle, and thinning and collecting."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from podbay.errors import PodbayError
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.guest_data import parse
from podbay.sandboxes.lifecycle import LIVE, State
from podbay.sandboxes.sandbox import Sandbox
from podbay.snapshots.retention import Kind

log = logging.getLogger(__name__)

# How long an ephemeral sandbox waits for its client.
_ABANDONED_AFTER = 5
# Above a server that wakes to poll, and below a loop that does anything.
_BUSY_SHARE = 0.0025
_ANSWER_SECONDS = 30


class _Activity(BaseModel):
    microseconds: Annotated[int, Field(ge=0, lt=2**63)]
    events: int


@dataclass
class _Watch:
    looked_at: float
    active_at: float
    seen: _Activity | None = None
    chore: asyncio.Task[None] | None = None


class Keeper:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._settings = fleet, fleet.host.settings
        self._watches: dict[str, _Watch] = {}
        self._reclaiming: set[str] = set()
        fleet.capacity.reclaim = self._reclaim

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(min(1, self._settings.snapshots.every / 2))
                now = time.monotonic()
                wanted = [each for each in self._fleet.all() if each.record.state in LIVE or each.record.ephemeral]
                self._watches = {each.id: self._watches.get(each.id) or self._begin(each, now) for each in wanted}
                for sandbox in wanted:
                    watch = self._watches[sandbox.id]
                    if self._is_abandoned(sandbox):
                        sandbox.used_at = now
                        group.create_task(self._delete(sandbox, "its client has gone"))
                    elif now - watch.looked_at >= self._interval(sandbox) and (not watch.chore or watch.chore.done()):
                        watch.chore = group.create_task(self._tend(sandbox, watch))

    async def relieve(self) -> None:
        """Guests grow after they have been let in."""
        while self._fleet.capacity.memory_shortage() and await self._reclaim():
            pass

    async def _reclaim(self) -> bool:
        """Suspend the sandbox that has been idle for longest, ahead of its time. Returns whether there was one."""
        watched = [(each, self._watches[each.id]) for each in self._fleet.all() if each.id in self._watches]
        for sandbox, watch in sorted(watched, key=lambda pair: max(pair[0].used_at, pair[1].active_at)):
            if sandbox.id not in self._reclaiming and self._can_spare(sandbox, watch):
                self._reclaiming.add(sandbox.id)
                try:
                    with suppress(PodbayError, TimeoutError):
                        await self._look(sandbox, watch)
                        if self._can_spare(sandbox, watch):
                            await sandbox.suspend(if_unused=True)
                            log.info("%s is idle, and is suspended to make room", sandbox.id)
                            return True
                finally:
                    self._reclaiming.remove(sandbox.id)
        return False

    def _can_spare(self, sandbox: Sandbox, watch: _Watch) -> bool:
        if sandbox.clients or sandbox.record.state not in LIVE or sandbox.record.habits.get("idle_action") == "none":
            return False
        return time.monotonic() - max(watch.active_at, sandbox.used_at) >= self._settings.limits.reclaim_idle

    def _begin(self, sandbox: Sandbox, now: float) -> _Watch:
        """At a random point of its interval, so that sandboxes that began together are not snapshotted together."""
        return _Watch(now - random.random() * self._interval(sandbox), now)

    @staticmethod
    def _is_abandoned(sandbox: Sandbox) -> bool:
        return (
            sandbox.record.ephemeral and not sandbox.clients and time.monotonic() - sandbox.used_at > _ABANDONED_AFTER
        )

    def _idle_timeout(self, sandbox: Sandbox) -> float:
        return float(sandbox.record.habits.get("idle_timeout", self._settings.idle_suspend))

    def _interval(self, sandbox: Sandbox) -> float:
        return min(self._settings.snapshots.every, self._idle_timeout(sandbox) / 3, self._settings.limits.reclaim_idle)

    async def _delete(self, sandbox: Sandbox, why: str) -> None:
        log.info("%s is deleted: %s", sandbox.id, why)
        with suppress(PodbayError, OSError):
            await self._fleet.delete(sandbox)

    async def _tend(self, sandbox: Sandbox, watch: _Watch) -> None:
        try:
            await self._look(sandbox, watch)
            await self._act(sandbox, watch)
        except (PodbayError, TimeoutError) as error:
            if sandbox.record.state in LIVE:
                log.warning("%s could not be snapshotted or suspended: %s", sandbox.id, error or "it did not answer")
        except Exception:
            log.exception("%s could not be tended", sandbox.id)

    async def _look(self, sandbox: Sandbox, watch: _Watch) -> None:
        """Ask the guest what it has been doing. One that lies keeps itself awake, or loses its own snapshots."""
        before, watch.looked_at = watch.looked_at, time.monotonic()
        if sandbox.vm and sandbox.record.state == State.RUNNING:
            async with asyncio.timeout(_ANSWER_SECONDS):
                with await sandbox.vm.channel.open("activity") as stream:
                    last, watch.seen = watch.seen, parse(_Activity, await stream.note())
            used = (watch.seen.microseconds - last.microseconds) / 1e6 if last else 0
            # The kernel's own housekeeping also counts as events, so they matter only if some process has run.
            if (
                not last
                or (used and watch.seen.events != last.events)
                or used > _BUSY_SHARE * (watch.looked_at - before)
            ):
                watch.active_at = watch.looked_at
                sandbox.history.changed |= last is not None or bool(sandbox.commands.running)

    async def _act(self, sandbox: Sandbox, watch: _Watch) -> None:
        habits, history = sandbox.record.habits, sandbox.history
        idle = not sandbox.clients and watch.looked_at - max(watch.active_at, sandbox.used_at) >= self._idle_timeout(
            sandbox
        )
        if sandbox.record.state not in LIVE:
            return
        if idle and habits.get("idle_action") == "delete":
            await self._delete(sandbox, "it was idle, and its owner asked for that")
        elif idle and habits.get("idle_action") != "none":
            await sandbox.suspend(if_unused=True)
        elif history.changed and sandbox.record.state == State.RUNNING and habits.get("snapshots") != "off":
            due = time.monotonic() - history.taken_at >= self._settings.snapshots.every - self._interval(sandbox) / 2
            if due and not self._fleet.host.capacity.disk_shortage():
                await sandbox.snapshot(kind=Kind.ROLLING)

    async def tidy(self) -> None:
        """Thin every history, and free what that leaves. It takes at most a twentieth of the time."""
        while True:
            started = time.monotonic()
            try:
                await self._fleet.tidy()
            except (PodbayError, OSError) as error:
                log.warning("old snapshots could not be cleared: %s", error)
            await asyncio.sleep(max(min(30, self._settings.snapshots.every), 20 * (time.monotonic() - started)))
