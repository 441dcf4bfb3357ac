"""The gateway's decisions for each sandbox, kept in bounded space."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator

from podbay.gateway import Decision
from podbay.store.network import NetworkLedger

KEEP = 5000


class Audit:
    def __init__(self, ledger: NetworkLedger) -> None:
        self._ledger = ledger
        self._changed: dict[str, asyncio.Event] = {}

    def record(self, sandbox_id: str, decisions: list[Decision]) -> None:
        if decisions:
            self._ledger.add_decisions(sandbox_id, [each.as_json() for each in decisions], KEEP)
            self.notify(sandbox_id)

    def notify(self, sandbox_id: str) -> None:
        if changed := self._changed.pop(sandbox_id, None):
            changed.set()

    def read(
        self, sandbox_id: str, after: int = 0, limit: int | None = None, allowed: bool | None = None
    ) -> list[tuple[int, Decision]]:
        return [
            (number, Decision.from_json(each))
            for number, each in self._ledger.decisions(sandbox_id, after, limit, allowed)
        ]

    async def follow(
        self, sandbox_id: str, after: int, gone: asyncio.Event
    ) -> AsyncGenerator[list[tuple[int, Decision]]]:
        while not gone.is_set():
            if batch := self.read(sandbox_id, after, 500):
                after = batch[-1][0]
                yield batch
            else:
                await self._changed.setdefault(sandbox_id, asyncio.Event()).wait()
