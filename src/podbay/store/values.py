"""Queries about the sealed values that header transforms refer to."""

from __future__ import annotations

from sqlalchemy import select

from podbay.store.database import Queries
from podbay.store.schema import header_values


class ValueLedger(Queries):
    def all(self) -> list[tuple[str, str, bytes]]:
        return [(row["tenant"], row["id"], row["sealed"]) for row in self._rows(select(header_values))]

    def put(self, tenant: str, value_id: str, sealed: bytes | None) -> None:
        with self._transaction() as connection:
            connection.execute(
                header_values.delete().where(header_values.c.tenant == tenant, header_values.c.id == value_id)
            )
            if sealed:
                connection.execute(header_values.insert(), {"tenant": tenant, "id": value_id, "sealed": sealed})
