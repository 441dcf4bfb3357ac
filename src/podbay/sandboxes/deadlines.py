"""A time at which a sandbox is deleted or put to sleep, however busy it is."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal
from weakref import WeakKeyDictionary

from podbay.errors import Conflict, PodbayError
from podbay.sandboxes.facets import Facet, Facets
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.sandbox import Sandbox

log = logging.getLogger(__name__)

Action = Literal["delete", "suspend", "stop"]
_TICK = 0.25
_RETRY_AFTER = 5


class Deadline(Facet):
    at: float
    action: Action = "delete"
    renewal: float | None = None
    """The seconds that traffic buys a sandbox that this has put to sleep. Without it, traffic is turned away."""
    retention: float | None = None
    """The seconds for which that sandbox is kept asleep, before it is deleted."""
    enforced: bool = False

    @property
    def passed(self) -> bool:
        return self.enforced or self.at <= time.time()


class Deadlines:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._facets = Facets(fleet, "deadline", Deadline)
        self._locks: WeakKeyDictionary[Sandbox, asyncio.Lock] = WeakKeyDictionary()
        self._listeners: dict[Callable[[], None], Sandbox] = {}

    def get(self, sandbox: Sandbox) -> Deadline | None:
        deadline = self._facets.get(sandbox)
        if deadline and deadline.enforced and sandbox.record.state == State.RUNNING:
            # Its owner has woken it, which ends this deadline.
            self._facets.put(sandbox, deadline := _renewed(deadline))
        return deadline

    def has_passed(self, sandbox: Sandbox) -> bool:
        return bool((deadline := self.get(sandbox)) and deadline.passed)

    async def set(self, sandbox: Sandbox, deadline: Deadline | None) -> None:
        """Replace it, after any action that is under way. One that has passed is enforced before this returns."""
        async with self._lock(sandbox):
            earlier = self._facets.get(sandbox)
            self._facets.put(sandbox, deadline)
            try:
                await self._enforce(sandbox)
            except PodbayError:
                self._facets.put(sandbox, earlier)
                raise

    async def admit(self, sandbox: Sandbox) -> None:
        """Raises Conflict unless traffic, which does not speak for the sandbox's owner, may use or wake it."""
        if not self.has_passed(sandbox):
            return
        async with self._lock(sandbox):
            if (deadline := self.get(sandbox)) and deadline.passed:
                if deadline.action == "delete" or not deadline.renewal:
                    raise Conflict("the sandbox's deadline has passed", reason="sandbox_not_running")
                self._facets.put(sandbox, _renewed(deadline))

    @contextmanager
    def listening(self, sandbox: Sandbox, on_sleep: Callable[[], None]) -> Iterator[None]:
        self._listeners[on_sleep] = sandbox
        try:
            yield
        finally:
            del self._listeners[on_sleep]

    async def keep(self) -> None:
        """Enforce deadlines until cancelled. A slow suspension delays no other."""
        busy: set[Sandbox] = set()

        async def attempt(sandbox: Sandbox) -> None:
            try:
                async with self._lock(sandbox):
                    await self._enforce(sandbox)
            except Exception as error:
                log.warning("%s outlives its deadline: %r", sandbox.id, error)
                await asyncio.sleep(_RETRY_AFTER)
            finally:
                busy.remove(sandbox)

        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_TICK)
                for sandbox, deadline in self._facets.items():
                    awake = sandbox.record.state == State.RUNNING
                    if sandbox not in busy and (_due(deadline) or (deadline.enforced and awake)):
                        busy.add(sandbox)
                        group.create_task(attempt(sandbox))

    def _lock(self, sandbox: Sandbox) -> asyncio.Lock:
        return self._locks.setdefault(sandbox, asyncio.Lock())

    async def _enforce(self, sandbox: Sandbox) -> None:
        deadline = self.get(sandbox)
        if not deadline or not (action := _due(deadline)) or sandbox.gone.is_set():
            return
        if action == "delete":
            await self._fleet.delete(sandbox)
            return
        for listener in [each for each, owner in self._listeners.items() if owner is sandbox]:
            listener()
        await (sandbox.suspend() if action == "suspend" and sandbox.record.state != State.FAILED else sandbox.stop())
        # A request that was waiting may have woken it again already, and then it is still due.
        if sandbox.record.state != State.RUNNING:
            self._facets.put(sandbox, deadline.model_copy(update={"enforced": True}))


def _due(deadline: Deadline) -> Action | None:
    if not deadline.enforced:
        return deadline.action if deadline.passed else None
    return "delete" if deadline.retention is not None and deadline.at + deadline.retention <= time.time() else None


def _renewed(deadline: Deadline) -> Deadline | None:
    if not deadline.renewal:
        return None
    return deadline.model_copy(update={"at": time.time() + deadline.renewal, "enforced": False})
