"""What a new sandbox is to be, and the records that follow from that."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from typing import Any

from podbay.ids import ordered_id, random_id
from podbay.machine.driver import Shape
from podbay.sandboxes.network import Access
from podbay.store.records import TENANT, Metadata, Mount, OperationRecord, SandboxRecord
from podbay.templates.origins import SMALLEST_DISK_MIB


@dataclass(frozen=True)
class Order:
    template: str = "base"
    shape: Shape = field(default_factory=Shape)
    name: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)
    ephemeral: bool = False
    access: Access = field(default_factory=Access)
    habits: dict[str, Any] = field(default_factory=dict)
    tenant: str = TENANT
    mounts: list[Mount] = field(default_factory=list)


def operation_on(record: SandboxRecord, verb: str, started: float) -> OperationRecord:
    return OperationRecord(
        ordered_id("op"), f"{verb}_sandbox", record.id, record.state, started, time.time(), record.tenant
    )


def fit(shape: Shape) -> Shape:
    return replace(shape, disk_mib=max(shape.disk_mib, SMALLEST_DISK_MIB))


def record_for(sandbox_id: str, order: Order, state: str, **machine: Any) -> SandboxRecord:
    now = time.time()
    wishes = {
        name: getattr(order, name) for name in ("name", "env", "metadata", "ephemeral", "habits", "tenant", "mounts")
    }
    columns = wishes | vars(order.shape) | order.access.as_columns() | machine
    return SandboxRecord(id=sandbox_id, state=state, created_at=now, updated_at=now, **columns)


def heirs_of(parent: SandboxRecord, access: Access, count: int) -> dict[str, Order]:
    order = Order(
        access=access, **{name: getattr(parent, name) for name in ("env", "metadata", "habits", "tenant", "mounts")}
    )
    return {random_id("sbx"): order for _ in range(count)}
