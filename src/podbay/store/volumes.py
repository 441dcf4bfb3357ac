"""Queries about volumes. What is in each is kept in its own folder."""

from __future__ import annotations

from dataclasses import dataclass

from podbay.store.database import Queries
from podbay.store.schema import volumes


@dataclass
class VolumeRecord:
    id: str
    tenant: str
    name: str
    size_mib: int
    used_bytes: int
    created_at: float


class VolumeLedger(Queries):
    def add(self, record: VolumeRecord) -> None:
        self._change(volumes.insert(), vars(record))

    def update(self, record: VolumeRecord) -> None:
        values = {"size_mib": record.size_mib, "used_bytes": record.used_bytes}
        self._change(volumes.update().where(volumes.c.id == record.id), values)

    def remove(self, record: VolumeRecord) -> None:
        self._change(volumes.delete().where(volumes.c.id == record.id))

    def find(self, tenant: str, reference: str) -> VolumeRecord | None:
        column = volumes.c.id if reference.startswith("vol_") else volumes.c.name
        rows = self._rows(volumes.select().where(volumes.c.tenant == tenant, column == reference))
        return VolumeRecord(**rows[0]) if rows else None

    def listing(self, tenant: str | None = None) -> list[VolumeRecord]:
        """One tenant's, or everybody's."""
        query = volumes.select() if tenant is None else volumes.select().where(volumes.c.tenant == tenant)
        return [VolumeRecord(**row) for row in self._rows(query.order_by(volumes.c.name))]
