"""Every query about sandboxes, their commands and the requests that made them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import bindparam, select, tuple_
from sqlalchemy.exc import IntegrityError

from podbay.errors import Conflict
from podbay.store.database import Database, Queries
from podbay.store.records import OperationRecord, ProcessRecord, SandboxRecord
from podbay.store.schema import labels, operations, processes, replies, sandboxes

_KEEP_REPLIES = 24 * 3600
_KEEP_OPERATIONS = 7 * 24 * 3600

# Built once, since building a statement costs more than running it.
_ADD_SANDBOX, _ADD_LABELS, _ADD_OPERATION = sandboxes.insert(), labels.insert(), operations.insert()
_ADD_PROCESS, _ADD_REPLY = processes.insert(), replies.insert()
_SET_SANDBOX = sandboxes.update().where(sandboxes.c.id == bindparam("target"))
_ONE_PROCESS = (processes.c.sandbox_id == bindparam("within")) & (processes.c.id == bindparam("target"))
_SET_PROCESS = processes.update().where(_ONE_PROCESS)
_REPLY = select(replies).where(replies.c.tenant == bindparam("tenant"), replies.c.key == bindparam("key"))
_OWN = select(sandboxes).where(sandboxes.c.tenant == bindparam("owner"))


class Ledger(Queries):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.on_state: Callable[[SandboxRecord], None] = lambda record: None
        """Hears of each sandbox that is new, or in a new state."""

    def add_sandboxes(self, records: Sequence[SandboxRecord], operation: OperationRecord | None = None) -> None:
        pairs = [
            {"sandbox_id": record.id, "key": key, "value": value if isinstance(value, str) else json.dumps(value)}
            for record in records
            for key, value in record.metadata.items()
        ]
        try:
            with self._transaction() as connection:
                connection.execute(_ADD_SANDBOX, [vars(record) for record in records])
                if operation:
                    connection.execute(_ADD_OPERATION, vars(operation))
                if pairs:
                    connection.execute(_ADD_LABELS, pairs)
        except IntegrityError:
            raise Conflict(f"a sandbox named {records[0].name!r} exists already", field="name") from None
        for record in records:
            self.on_state(record)

    def update_sandbox(self, record: SandboxRecord, **changes: object) -> None:
        """Change the record in memory even if the row cannot be, since it describes what has happened."""
        changes["updated_at"], before = time.time(), record.state
        vars(record).update(changes)
        if record.state != before:
            self.on_state(record)
        self._change(_SET_SANDBOX, {"target": record.id, **changes})

    def set_state(self, records: Sequence[SandboxRecord], state: str) -> None:
        """Of all of them or of none."""
        self._change(sandboxes.update().where(sandboxes.c.id.in_([record.id for record in records])), {"state": state})
        for record in records:
            record.state = state
            self.on_state(record)

    def remove_sandbox(self, record: SandboxRecord, last_state: str) -> None:
        self._change(sandboxes.delete().where(sandboxes.c.id == record.id))
        record.state = last_state
        self.on_state(record)

    def find_sandboxes(self, tenant: str, reference: str) -> list[SandboxRecord]:
        """Those with this name, or whose id starts this way. Two are enough to show that it is ambiguous."""
        by_id = sandboxes.c.id.between(reference, f"{reference}g")
        match = by_id if reference.startswith("sbx_") else sandboxes.c.name == reference
        found = [SandboxRecord(**row) for row in self._rows(_OWN.where(match).limit(2), owner=tenant)]
        return [record for record in found if reference == record.name or record.id.startswith(reference)]

    def all_sandboxes(self) -> list[SandboxRecord]:
        return [SandboxRecord(**row) for row in self._rows(select(sandboxes))]

    def list_sandboxes(
        self,
        tenant: str,
        *,
        metadata: Sequence[tuple[str, str]],
        states: Sequence[str],
        name: str | None,
        before: tuple[float, str] | None,
        limit: int,
    ) -> list[SandboxRecord]:
        query = _OWN.order_by(sandboxes.c.created_at.desc(), sandboxes.c.id.desc()).limit(limit)
        for key, value in metadata:
            labelled = select(labels.c.sandbox_id).where(labels.c.key == key, labels.c.value == value)
            query = query.where(sandboxes.c.id.in_(labelled))
        if states:
            query = query.where(sandboxes.c.state.in_(states))
        if name is not None:
            query = query.where(sandboxes.c.name == name)
        if before:
            query = query.where(tuple_(sandboxes.c.created_at, sandboxes.c.id) < before)
        return [SandboxRecord(**row) for row in self._rows(query, owner=tenant)]

    def add_process(self, record: ProcessRecord) -> None:
        self._change(_ADD_PROCESS, vars(record))

    def update_process(self, record: ProcessRecord) -> None:
        values = {name: getattr(record, name) for name in ("pid", "cwd", "shift", "ending")}
        self._change(_SET_PROCESS, {"within": record.sandbox_id, "target": record.id, **values})

    def remove_process(self, record: ProcessRecord) -> None:
        self._change(processes.delete().where(_ONE_PROCESS), {"within": record.sandbox_id, "target": record.id})

    def find_process(self, sandbox_id: str, process_id: str) -> ProcessRecord | None:
        rows = self._rows(select(processes).where(_ONE_PROCESS), within=sandbox_id, target=process_id)
        return ProcessRecord(**rows[0]) if rows else None

    def list_processes(
        self, sandbox_id: str, *, running: bool, after: str = "", limit: int | None = None, newest: bool = False
    ) -> list[ProcessRecord]:
        query = select(processes).where(processes.c.sandbox_id == sandbox_id)
        if after:
            query = query.where(processes.c.id < after if newest else processes.c.id > after)
        if running:
            query = query.where(processes.c.ending.is_(None))
        query = query.order_by(processes.c.id.desc() if newest else processes.c.id)
        return [ProcessRecord(**row) for row in self._rows(query.limit(limit))]

    def add_operation(self, record: OperationRecord) -> None:
        self._change(_ADD_OPERATION, vars(record))

    def find_operation(self, tenant: str, operation_id: str) -> OperationRecord | None:
        rows = self._rows(select(operations).where(operations.c.id == operation_id, operations.c.tenant == tenant))
        return OperationRecord(**rows[0]) if rows else None

    def add_reply(self, tenant: str, key: str, fingerprint: str, reply: object) -> None:
        row = {"tenant": tenant, "key": key, "fingerprint": fingerprint, "reply": reply, "created_at": time.time()}
        self._change(_ADD_REPLY, row)

    def find_reply(self, tenant: str, key: str) -> tuple[str, Any] | None:
        rows = self._rows(_REPLY, tenant=tenant, key=key)
        return (rows[0]["fingerprint"], rows[0]["reply"]) if rows else None

    def expire(self, now: float) -> None:
        self._change(replies.delete().where(replies.c.created_at < now - _KEEP_REPLIES))
        self._change(operations.delete().where(operations.c.created_at < now - _KEEP_OPERATIONS))
