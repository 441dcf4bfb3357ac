"""Queries about facets: small documents that belong to a sandbox, and go when it does."""

from __future__ import annotations

from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from podbay.errors import NotFound
from podbay.store.database import Queries
from podbay.store.schema import facets

_ADD = facets.insert()
_ONE = (facets.c.sandbox_id == bindparam("sandbox_id"), facets.c.kind == bindparam("kind"))
_GET, _REMOVE = select(facets.c.value).where(*_ONE), facets.delete().where(*_ONE)


class FacetLedger(Queries):
    def of_kind(self, kind: str) -> dict[str, Any]:
        return {row["sandbox_id"]: row["value"] for row in self._rows(select(facets).where(facets.c.kind == kind))}

    def get(self, sandbox_id: str, kind: str) -> Any:
        return next((row["value"] for row in self._rows(_GET, sandbox_id=sandbox_id, kind=kind)), None)

    def put(self, sandbox_id: str, kind: str, value: object) -> None:
        """None removes it."""
        key = {"sandbox_id": sandbox_id, "kind": kind}
        try:
            with self._transaction() as connection:
                connection.execute(_REMOVE, key)
                if value is not None:
                    connection.execute(_ADD, {**key, "value": value})
        except IntegrityError:
            raise NotFound(f"there is no sandbox {sandbox_id!r}") from None
