"""Stand-ins for a key in a link. A browser's history keeps the link, so each works once and not for long."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

from podbay.errors import Unauthorized

LIFETIME = 120
_MOST_FOR_A_KEY = 16


class _Ticket(NamedTuple):
    key_id: str
    token: str
    expires_at: float


class Tickets:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._issued: dict[str, _Ticket] = {}

    def issue(self, key_id: str, token: str) -> str:
        now = self._clock()
        surplus = [name for name, each in self._issued.items() if each.key_id == key_id][: 1 - _MOST_FOR_A_KEY]
        self._issued = {
            name: each for name, each in self._issued.items() if each.expires_at > now and name not in surplus
        }
        self._issued[ticket := secrets.token_urlsafe(24)] = _Ticket(key_id, token, now + LIFETIME)
        return ticket

    def redeem(self, ticket: str) -> str:
        """The token that asked for it."""
        if not (found := self._issued.pop(ticket, None)) or found.expires_at <= self._clock():
            raise Unauthorized("this link has been used or has expired; `podbay dashboard` makes another")
        return found.token
