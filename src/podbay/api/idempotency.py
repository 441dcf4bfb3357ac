"""`Idempotency-Key`: a request that is sent again gets its first reply, and does its work once."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request

from podbay.errors import IdempotencyConflict, InvalidRequest
from podbay.store.ledger import Ledger

Reply = dict[str, Any]


class Idempotency:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._busy: dict[tuple[str, str], asyncio.Event] = {}

    async def once(self, request: Request, body: BaseModel | None, work: Callable[[], Awaitable[Reply]]) -> Reply:
        """Only a success is remembered, so a request that failed can be tried again under the same key."""
        if (key := request.headers.get("idempotency-key")) is None:
            return await work()
        if not (0 < len(key) <= 1024 and key.isascii() and key.isprintable()):
            raise InvalidRequest(
                "Idempotency-Key must be 1 to 1024 printable ASCII characters", field="Idempotency-Key"
            )
        meaning = [request.method, request.scope["path"], body and body.model_dump()]
        fingerprint = hashlib.sha256(json.dumps(meaning, sort_keys=True, default=repr).encode()).hexdigest()
        place = request.scope["key"].tenant, key
        while place in self._busy:
            await self._busy[place].wait()
        if earlier := self._ledger.find_reply(*place):
            if earlier[0] != fingerprint:
                raise IdempotencyConflict("this Idempotency-Key was used for a different request")
            return dict(earlier[1])
        self._busy[place] = asyncio.Event()
        try:
            reply = await work()
            self._ledger.add_reply(*place, fingerprint, reply)
            return reply
        finally:
            self._busy.pop(place).set()
