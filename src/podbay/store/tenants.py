"""Queries about API keys and quotas. A tenant has no row: it is the name on its keys and its things."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import select

from podbay.store.database import Queries
from podbay.store.schema import keys, quotas


@dataclass
class KeyRecord:
    id: str
    tenant: str
    name: str
    digest: bytes
    scopes: list[str]
    created_at: float
    expires_at: float | None = None
    revoked_at: float | None = None


class TenantLedger(Queries):
    def all_keys(self) -> list[KeyRecord]:
        return [KeyRecord(**row) for row in self._rows(select(keys))]

    def add_key(self, record: KeyRecord) -> None:
        self._change(keys.insert(), vars(record))

    def revoke_key(self, record: KeyRecord, now: float) -> None:
        """It stops working even if the row cannot be written."""
        record.revoked_at = record.revoked_at or now
        self._change(keys.update().where(keys.c.id == record.id), {"revoked_at": record.revoked_at})

    def quotas(self) -> dict[str, dict[str, int]]:
        return {row["tenant"]: row["limits"] for row in self._rows(select(quotas))}

    def put_quota(self, tenant: str, limits: dict[str, int]) -> None:
        with self._transaction() as connection:
            connection.execute(quotas.delete().where(quotas.c.tenant == tenant))
            connection.execute(quotas.insert(), {"tenant": tenant, "limits": limits})
