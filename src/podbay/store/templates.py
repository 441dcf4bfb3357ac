"""The tables and queries for built templates: their releases and tags, builds, and what builds have cached."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import JSON, BigInteger, Boolean, Column, ColumnElement, Double, Index, Table, Text, select, tuple_

from podbay.store.database import Queries
from podbay.store.schema import metadata

releases = Table(
    "releases",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("tenant", "name", "digest")),
    *(Column(name, Text, nullable=False) for name in ("build_id", "machine")),
    *(Column(name, JSON, nullable=False) for name in ("access", "cached")),
    Column("size_bytes", BigInteger, nullable=False),
    Column("listed", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
)

tags = Table(
    "tags",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("tenant", "name", "tag")),
    *(Column(name, Text, nullable=False) for name in ("digest", "build_id")),
    Column("created_at", Double, nullable=False),
)

builds = Table(
    "builds",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("tenant", "name", "state")),
    *(Column(name, JSON, nullable=False) for name in ("tags", "size")),
    Column("digest", Text),
    Column("failure", JSON(none_as_null=True)),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("builds_by_age", "tenant", "created_at", "id"),
)

build_cache = Table(
    "build_cache",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("tenant", "key")),
    *(Column(name, JSON, nullable=False) for name in ("value", "files")),
    Column("used_at", Double, nullable=False),
)


@dataclass
class ReleaseRecord:
    tenant: str
    name: str
    digest: str
    build_id: str
    access: dict[str, Any]
    """The `network` and `secrets` that its start command runs with."""
    cached: list[str]
    """The keys of what its build used from the cache."""
    size_bytes: int
    created_at: float
    machine: str = ""
    """Its saved machine, at its own size."""
    listed: bool = False
    """If not, its build has not ended well or its template was removed, and it is kept only to be collected."""


@dataclass
class TagRecord:
    tenant: str
    name: str
    tag: str
    digest: str
    build_id: str
    created_at: float


@dataclass
class BuildRecord:
    id: str
    tenant: str
    name: str
    tags: list[str]
    size: dict[str, int]
    """Those of `vcpu`, `memory_mib` and `disk_mib` that were asked for, and once it is ready all three."""
    created_at: float
    state: str = "waiting"
    """Then `building`, and `ready` or `failed`."""
    digest: str | None = None
    failure: dict[str, str] | None = None
    finished_at: float | None = None


@dataclass
class CacheRecord:
    tenant: str
    key: str
    value: Any
    files: list[str]
    used_at: float


Record = ReleaseRecord | TagRecord | BuildRecord | CacheRecord
_TABLES = {ReleaseRecord: releases, TagRecord: tags, BuildRecord: builds, CacheRecord: build_cache}


def _where(table: Table, **values: object) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in values.items()]


class TemplateLedger(Queries):
    def write(self, put: Collection[Record] = (), remove: Collection[Record] = ()) -> None:
        """All or none."""
        with self._transaction() as connection:
            for record in (*remove, *put):
                table = _TABLES[type(record)]
                key = {column.name: getattr(record, column.name) for column in table.primary_key}
                connection.execute(table.delete().where(*_where(table, **key)))
            for record in put:
                connection.execute(_TABLES[type(record)].insert(), vars(record))

    def releases(self, **wanted: object) -> list[ReleaseRecord]:
        """Newest first."""
        query = select(releases).where(*_where(releases, **wanted)).order_by(releases.c.created_at.desc())
        return [ReleaseRecord(**row) for row in self._rows(query)]

    def tags(self, **wanted: object) -> list[TagRecord]:
        query = select(tags).where(*_where(tags, **wanted)).order_by(tags.c.tag)
        return [TagRecord(**row) for row in self._rows(query)]

    def builds(
        self, *, before: tuple[float, str] | None = None, limit: int | None = None, **wanted: object
    ) -> list[BuildRecord]:
        """Newest first."""
        query = select(builds).where(*_where(builds, **wanted)).order_by(builds.c.created_at.desc(), builds.c.id.desc())
        if before:
            query = query.where(tuple_(builds.c.created_at, builds.c.id) < before)
        return [BuildRecord(**row) for row in self._rows(query.limit(limit))]

    def cached(self, **wanted: object) -> Sequence[CacheRecord]:
        """The least recently used first."""
        query = select(build_cache).where(*_where(build_cache, **wanted)).order_by(build_cache.c.used_at)
        return [CacheRecord(**row) for row in self._rows(query)]
