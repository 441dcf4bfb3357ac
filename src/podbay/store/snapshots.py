"""Queries about snapshots, and about where their chunks are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select, tuple_
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import IntegrityError

from podbay.errors import Conflict
from podbay.store.database import Queries
from podbay.store.records import SnapshotRecord
from podbay.store.schema import chunks, snapshots

_BRIEF = select(*(column for column in snapshots.c if column.name not in ("about", "manifest")))
_LOCATE = select(chunks).where(chunks.c.id.in_(bindparam("ids", expanding=True)))
_UPSERT = insert(chunks)
_UPSERT = _UPSERT.on_conflict_do_update(
    ["id"], set_={name: _UPSERT.excluded[name] for name in ("pack", "start", "length")}
)
_FORGET = chunks.delete().where(chunks.c.id == bindparam("chunk"), chunks.c.pack == bindparam("within"))


class Location(NamedTuple):
    id: bytes
    pack: str
    start: int
    length: int


class SnapshotLedger(Queries):
    def add(self, record: SnapshotRecord) -> None:
        try:
            self._change(snapshots.insert(), vars(record))
        except IntegrityError:
            raise Conflict(f"a snapshot named {record.name!r} exists already", field="name") from None

    def remove(self, ids: Collection[str]) -> None:
        with self._transaction() as connection:
            connection.execute(
                snapshots.delete().where(snapshots.c.id == bindparam("gone")), [{"gone": each} for each in ids]
            )

    def find(self, tenant: str, reference: str) -> list[SnapshotRecord]:
        """Those with this name, or whose id starts this way. Two are enough to show that it is ambiguous."""
        is_id = reference.startswith("snap_") and reference[5:].isalnum()
        match = snapshots.c.id.startswith(reference, autoescape=True) & snapshots.c.id.between(
            reference, f"{reference}g"
        )
        query = select(snapshots).where(snapshots.c.tenant == tenant, match if is_id else snapshots.c.name == reference)
        return [SnapshotRecord(**row) for row in self._rows(query.limit(2))]

    def listing(
        self,
        sandbox_id: str | None = None,
        *,
        named_by: str | None = None,
        before: tuple[float, str] | None = None,
        limit: int | None = None,
    ) -> list[SnapshotRecord]:
        """Newest first, and without their `about` and `manifest`. `named_by` asks for one tenant's named ones."""
        query = _BRIEF.order_by(snapshots.c.created_at.desc(), snapshots.c.id.desc())
        if sandbox_id is not None:
            query = query.where(snapshots.c.sandbox_id == sandbox_id)
        if named_by:
            query = query.where(snapshots.c.tenant == named_by, snapshots.c.name.is_not(None))
        if before:
            query = query.where(tuple_(snapshots.c.created_at, snapshots.c.id) < before)
        return [SnapshotRecord(**row, about={}, manifest={}) for row in self._rows(query.limit(limit))]

    def count(self, tenant: str, kind: str) -> int:
        query = select(func.count().label("count")).where(snapshots.c.tenant == tenant, snapshots.c.kind == kind)
        return int(self._rows(query)[0]["count"])

    def column(self, name: str, after: str, limit: int) -> list[tuple[str, Any]]:
        """One column of every tenant's snapshots, a page at a time."""
        query = select(snapshots.c.id, snapshots.c[name]).where(snapshots.c.id > after).order_by(snapshots.c.id)
        return [(row["id"], row[name]) for row in self._rows(query.limit(limit))]

    def locate(self, ids: Sequence[bytes]) -> list[Location]:
        with self._transaction() as connection:
            return [*map(Location._make, connection.execute(_LOCATE, {"ids": ids}))]

    def in_pack(self, pack: str) -> list[Location]:
        with self._transaction() as connection:
            return [*map(Location._make, connection.execute(select(chunks).where(chunks.c.pack == pack)))]

    def place(self, locations: Iterable[Location]) -> None:
        with self._transaction() as connection:
            connection.execute(_UPSERT, [each._asdict() for each in locations])

    def forget(self, locations: Iterable[Location]) -> None:
        if rows := [{"chunk": each.id, "within": each.pack} for each in locations]:
            with self._transaction() as connection:
                connection.execute(_FORGET, rows)
