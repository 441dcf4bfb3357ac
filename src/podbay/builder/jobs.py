"""One build while it runs."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Self

from podbay.builder.logs import Log
from podbay.builder.workshop import Workshop, open_workshop
from podbay.gateway import Reason
from podbay.machine.driver import Shape
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.network import Access
from podbay.sandboxes.orders import Order
from podbay.store.templates import BuildRecord, CacheRecord
from podbay.templates.cache import Cache

_MOST_REFUSALS = 10

Login = tuple[str, str]


@dataclass(frozen=True)
class Wishes:
    access: Access
    logins: Mapping[str, Login] = field(default_factory=dict, repr=False)
    """A user and a password for each registry's host. They are never stored."""
    use_cache: bool = True
    prepare: bool = True
    """Whether to boot and save the template now. One with a start command always is."""


class Job:
    def __init__(self, fleet: Fleet, cache: Cache, record: BuildRecord, wishes: Wishes, turns: asyncio.Semaphore):
        self.fleet, self.cache, self.record, self.wishes = fleet, cache, record, wishes
        self.tenant, self.log = record.tenant, Log()
        self.used: list[str] = []
        """The keys of the cached things that it has used or made."""
        self.doing = ""
        """What a failure is to be blamed on."""
        self.scope = AsyncExitStack()
        self._turns, self._has_turn = turns, False
        self._open: tuple[object, Workshop] | None = None
        self._workshop = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self.scope:
            await self.close_workshop()

    def begin(self, step: str, title: str, doing: str | None = None) -> None:
        self.doing = doing or title
        self.log.begin(step, title)

    def recall(self, key: str) -> CacheRecord | None:
        self.used.append(key)
        return self.cache.get(self.tenant, key)

    async def take_turn(self) -> None:
        """A build that needs no VM waits for no other."""
        if not self._has_turn:
            if self._turns.locked():
                self.log.say("waiting for other builds to end")
            await self.scope.enter_async_context(self._turns)
            self._has_turn = True

    async def workshop(self, stage: object) -> Workshop:
        """Each stage has its own, so that a hostile step can spoil nothing in the cache but what comes after it."""
        if not self._open or self._open[0] is not stage:
            await self.close_workshop()
            await self.take_turn()
            settings, wanted = self.fleet.host.settings.templates, Shape(**self.record.size)
            shape = replace(wanted, memory_mib=max(wanted.memory_mib, settings.memory_mib), disk_mib=settings.disk_mib)
            metadata = {"build": self.record.id, "template": self.record.name}
            order = Order(shape=shape, metadata={**metadata}, access=self.wishes.access, tenant=self.tenant)
            self._open = stage, await self._workshop.enter_async_context(open_workshop(self.fleet, order, self.log))
        return self._open[1]

    async def close_workshop(self) -> None:
        self._open = None
        await self._workshop.aclose()

    async def refusals(self) -> list[str]:
        """What the gateway has kept the current stage from, each with its remedy."""
        if not self._open:
            return []
        await self.fleet.network.gateway.flush()
        lines: dict[str, None] = {}
        for _, each in self.fleet.network.audit.read(self._open[1].sandbox.id, allowed=False):
            why = f"to permit it: --allow {shlex.quote(each.permit)}" if each.permit else each.detail
            if each.reason is Reason.CLOSED_ADDRESS:
                why += ", with gateway.hosts or gateway.private_networks"
            lines[f"{'could not reach' if each.reason.failure else 'blocked'} {each.target or 'traffic'}; {why}"] = None
        return [*lines][:_MOST_REFUSALS]
