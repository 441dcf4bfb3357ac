"""Queries about secrets, saved rule sets and the gateway's decisions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from podbay.store.database import Queries
from podbay.store.schema import decisions, rule_sets, secrets


class SealedSecret(NamedTuple):
    tenant: str
    name: str
    sealed: bytes
    created_at: float
    updated_at: float


class NetworkLedger(Queries):
    def secrets(self) -> list[SealedSecret]:
        return [SealedSecret(**row) for row in self._rows(select(secrets))]

    def put_secret(self, tenant: str, name: str, secret: SealedSecret | None) -> None:
        with self._transaction() as connection:
            connection.execute(secrets.delete().where(secrets.c.tenant == tenant, secrets.c.name == name))
            if secret:
                connection.execute(secrets.insert(), secret._asdict())

    def rule_sets(self, tenant: str) -> dict[str, list[str]]:
        return {row["name"]: row["rules"] for row in self._rows(select(rule_sets).where(rule_sets.c.tenant == tenant))}

    def put_rule_set(self, tenant: str, name: str, rules: list[str] | None) -> None:
        with self._transaction() as connection:
            connection.execute(rule_sets.delete().where(rule_sets.c.tenant == tenant, rule_sets.c.name == name))
            if rules is not None:
                connection.execute(rule_sets.insert(), {"tenant": tenant, "name": name, "rules": rules})

    def add_decisions(self, sandbox_id: str, made: Sequence[dict[str, Any]], keep: int) -> None:
        """Keep about the newest `keep` that were allowed and as many that were not, so neither pushes out the other."""
        own = decisions.c.sandbox_id == sandbox_id
        # A sandbox's last decisions may come after it has been deleted.
        with suppress(IntegrityError), self._transaction() as connection:
            last = connection.scalar(select(func.max(decisions.c.number)).where(own)) or 0
            rows = [
                {"sandbox_id": sandbox_id, "number": number, "allowed": each["allowed"], "decision": each}
                for number, each in enumerate(made, last + 1)
            ]
            connection.execute(decisions.insert(), rows)
            step = max(1, keep // 10)
            for allowed in (True, False) if (last + len(rows)) // step > last // step else ():
                kind = own & (decisions.c.allowed == allowed)
                edge = select(decisions.c.number).where(kind).order_by(decisions.c.number.desc()).offset(keep).limit(1)
                connection.execute(decisions.delete().where(kind, decisions.c.number <= edge.scalar_subquery()))

    def decisions(
        self, sandbox_id: str, after: int = 0, limit: int | None = None, allowed: bool | None = None
    ) -> list[tuple[int, dict[str, Any]]]:
        query = select(decisions).where(decisions.c.sandbox_id == sandbox_id, decisions.c.number > after)
        if allowed is not None:
            query = query.where(decisions.c.allowed == allowed)
        return [(row["number"], row["decision"]) for row in self._rows(query.order_by(decisions.c.number).limit(limit))]
