"""API keys: whose each is, and what it may do. Only their hashes are stored."""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Iterable, Sequence

from podbay.api.scopes import Scope
from podbay.errors import NotFound, Unauthorized
from podbay.ids import random_id
from podbay.store.database import Database
from podbay.store.records import TENANT
from podbay.store.tenants import KeyRecord, TenantLedger


def _digest(token: str) -> bytes:
    """A key is 160 random bits, so a quick hash is as good as a slow one. Older E2B clients need it to start `e2b_`."""
    return hashlib.sha256((f"pb_{token[4:]}" if token.startswith("e2b_") else token).encode()).digest()


def allows(key: KeyRecord, scope: Scope) -> bool:
    return scope in key.scopes or Scope.ADMIN in key.scopes or (scope == Scope.READ and Scope.WRITE in key.scopes)


def has_lapsed(key: KeyRecord) -> bool:
    return key.revoked_at is not None or (key.expires_at is not None and key.expires_at <= time.time())


def require_current(key: KeyRecord) -> None:
    if has_lapsed(key):
        raise Unauthorized("this key has been revoked" if key.revoked_at else "this key has expired")


class Keyring:
    def __init__(self, database: Database, own_tokens: Sequence[str]) -> None:
        self._ledger = TenantLedger(database)
        self._issued = {key.digest: key for key in self._ledger.all_keys()}
        operator = KeyRecord("operator", TENANT, "the server's token", b"", [Scope.ADMIN], 0)
        self._own = dict.fromkeys(map(_digest, own_tokens), operator)
        self._by_id = {key.id: key for key in (*self._issued.values(), operator)}

    def find(self, token: str) -> KeyRecord | None:
        """One that has lapsed too."""
        digest = _digest(token)
        return self._own.get(digest) or self._issued.get(digest)

    def by_id(self, key_id: str) -> KeyRecord | None:
        return self._by_id.get(key_id)

    def issued(self) -> list[KeyRecord]:
        return list(self._issued.values())

    async def issue(
        self, tenant: str, name: str, scopes: Iterable[Scope], lifetime: float | None
    ) -> tuple[KeyRecord, str]:
        token, now = f"pb_{secrets.token_hex(20)}", time.time()
        expiry = None if lifetime is None else now + lifetime
        key = KeyRecord(random_id("key"), tenant, name, _digest(token), sorted(set(scopes)), now, expiry)
        self._ledger.add_key(key)
        self._issued[key.digest] = self._by_id[key.id] = key
        await self._ledger.database.sync()
        return key, token

    async def revoke(self, key_id: str) -> KeyRecord:
        if not ((key := self._by_id.get(key_id)) and key.digest):
            raise NotFound(f"there is no key {key_id[:64]!r}; `podbay key ls` lists their ids")
        self._ledger.revoke_key(key, time.time())
        await self._ledger.database.sync()
        return key
