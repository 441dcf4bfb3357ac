"""The sandboxes of one agent. It names them only through this table, so it can reach no others."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from podbay.client.sandbox import AsyncSandbox
from podbay.errors import InvalidRequest, NotFound

MAIN = "main"
Name = Annotated[str, Field(description="main, or the name of a fork")]

# For when this process is killed. An ephemeral sandbox would never be suspended, and would not outlast an upgrade.
_LEASE = 7 * 24 * 3600
_RENEW_AFTER = 3600


@dataclass
class Member:
    box: AsyncSandbox
    temporary: bool
    renewed_at: float = 0
    read: dict[str, int] = field(default_factory=dict)
    """For each command, how much of its output has been reported."""
    feeding: set[asyncio.Task[None]] = field(default_factory=set)
    refusals_until: str = ""
    has_interpreter: bool = True


class Workspace:
    def __init__(
        self, open_main: Callable[[], Awaitable[AsyncSandbox]], *, borrowed: bool, keep: bool, most_forks: int
    ) -> None:
        """`borrowed` says that the main sandbox is the operator's, which is never deleted."""
        self._open_main, self._borrowed, self._keep, self._most_forks = open_main, borrowed, keep, most_forks
        self.members: dict[str, Member] = {}
        self._numbers = itertools.count(1)
        self._changing = asyncio.Lock()

    async def get(self, name: str) -> Member:
        name = name.strip().lower()
        if name == MAIN and MAIN not in self.members:
            # A first start can outlast the client's patience, and its next call then finds the work done.
            await asyncio.shield(self._begin())
        if not (member := self.members.get(name)):
            raise NotFound(f"you have no sandbox {name[:64]!r}; yours are {', '.join({MAIN: 0, **self.members})}")
        await self._renew(member)
        return member

    async def _begin(self) -> None:
        async with self._changing:
            if MAIN not in self.members:
                await self._enrol({MAIN: await self._open_main()}, temporary=not (self._borrowed or self._keep))

    async def _enrol(self, boxes: dict[str, AsyncSandbox], *, temporary: bool) -> None:
        self.members |= {name: Member(box, temporary) for name, box in boxes.items()}
        for name in boxes:
            await self._renew(self.members[name])

    @staticmethod
    async def _renew(member: Member) -> None:
        if member.temporary and time.time() - member.renewed_at > _RENEW_AFTER:
            await member.box.set_deadline(_LEASE)
            member.renewed_at = time.time()

    async def fork(self, name: str, count: int, snapshot: str | None) -> list[str]:
        return await asyncio.shield(self._fork(await self.get(name), count, snapshot))

    async def _fork(self, parent: Member, count: int, snapshot: str | None) -> list[str]:
        async with self._changing:
            if (held := len(self.members.keys() - {MAIN})) + count > self._most_forks:
                raise InvalidRequest(f"you may have {self._most_forks} forks at once, and have {held}")
            copies = {f"fork-{next(self._numbers)}": box for box in await parent.box.fork(count, snapshot=snapshot)}
            await self._enrol(copies, temporary=not self._keep)
            return [*copies]

    async def delete(self, name: str) -> None:
        name = name.strip().lower()
        if name == MAIN and self._borrowed:
            raise InvalidRequest("main belongs to the operator; roll it back instead")
        if name != MAIN or name in self.members:
            await (self.members.get(name) or await self.get(name)).box.delete()
            self.members.pop(name, None)

    async def close(self) -> None:
        async with self._changing:
            doomed = [member.box.delete() for member in self.members.values() if member.temporary]
            for outcome in await asyncio.gather(*doomed, return_exceptions=True):
                if outcome:
                    raise outcome
