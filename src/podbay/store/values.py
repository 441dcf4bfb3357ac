"""Queries about the sealed values that header transforms refer to."""

from __future__ import annotations

from sqlalchemy import select

from podbay.store.database import Queries
from podbay.store.records import TENANT
from podbay.store.schema import header_values

_OWN = header_values.c.tenant == TENANT


class ValueLedger(Queries):
    def all(self) -> dict[str, bytes]:
        return {row["id"]: row["sealed"] for row in self._rows(select(header_values).where(_OWN))}

    def put(self, value_id: str, sealed: bytes | None) -> None:
        with self._transaction() as connection:
            connection.execute(header_values.delete().where(_OWN, header_values.c.id == value_id))
            if sealed:
                connection.execute(header_values.insert(), {"tenant": TENANT, "id": value_id, "sealed": sealed})
