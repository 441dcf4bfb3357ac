"""Joins sandboxes to the gateway. A policy lives in the sandbox's record, never in its VM, so no restore changes it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from podbay.errors import Conflict, InvalidRequest, NotFound, OperationFailed
from podbay.gateway import Authority, Doors, Gateway, Policy, Secret, Settings
from podbay.machine.vm import Vm
from podbay.sandboxes.audit import Audit
from podbay.sandboxes.transforms import Templates, Transforms
from podbay.sandboxes.vault import Vault
from podbay.store.database import Database
from podbay.store.network import NetworkLedger
from podbay.store.records import SandboxRecord


@dataclass(frozen=True)
class Access:
    """What a sandbox may reach. By default, nothing."""

    policy: Policy = field(default_factory=Policy)
    secrets: tuple[str, ...] = ()
    headers: Templates = field(default_factory=dict, repr=False)
    """These are kept sealed, apart from its record."""

    def as_columns(self) -> dict[str, Any]:
        return {"network": self.policy.as_json(), "secrets": [*self.secrets]}


class Network:
    def __init__(self, settings: Settings, authority: Authority, database: Database, vault: Vault) -> None:
        self.vault, self.transforms = vault, Transforms(database, vault)
        self._settings, self._ledger = settings, NetworkLedger(database)
        self.audit = Audit(self._ledger)
        self.gateway = Gateway(settings, authority, self.audit.record)
        self._attached: set[str] = set()

    async def __aenter__(self) -> Self:
        await self.gateway.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.gateway.__aexit__(*error)

    def access(self, tenant: str, policy: Policy, secrets: Sequence[str], headers: Templates) -> Access:
        self.transforms.check(tenant, headers)
        variables: dict[str, str] = {}
        for name in secrets:
            variable = self.vault.get(tenant, name).secret.env
            if variables.setdefault(variable, name) != name:
                raise InvalidRequest(
                    f"the secrets {variables[variable]} and {name} both use ${variable}", field="secrets"
                )
        return Access(policy, tuple(variables.values()), headers)

    def access_of(self, record: SandboxRecord) -> Access:
        return Access(Policy.parse(**record.network), tuple(record.secrets), self.transforms.templates(record.id))

    def policy(self, tenant: str, allow: Sequence[str], deny: Sequence[str], network: str | None) -> Policy:
        named = any(rule.startswith("@") for rule in (*allow, *deny))
        return Policy.parse(allow, deny, network, self.rule_sets(tenant) if named else None)

    def rule_sets(self, tenant: str) -> dict[str, Sequence[str]]:
        return {**self._ledger.rule_sets(tenant), **self._settings.rule_sets}

    def save_rule_set(self, tenant: str, name: str, rules: Sequence[str] | None) -> None:
        """Save one, or with None remove it. Sandboxes that were given it keep the rules as they were then."""
        if name in self._settings.rule_sets:
            raise Conflict(f"the rule set {name!r} is the operator's, in config.toml")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise InvalidRequest("a rule set's name is 1 to 64 letters, digits, '_', '.' or '-'", field="name")
        if rules is None and name not in self.rule_sets(tenant):
            raise NotFound(f"there is no rule set {name!r}")
        allowed = None if rules is None else self.policy(tenant, rules, (), None).as_json()["allow"]
        self._ledger.put_rule_set(tenant, name, allowed)

    def attach(self, sandbox_id: str, vm: Vm) -> None:
        """Serve a VM, in place of any earlier one of this sandbox. Nothing is allowed until `enforce`."""
        self.detach(sandbox_id)
        doors, vm.machine.cell.doors = vm.machine.cell.doors, []
        if not doors:
            raise OperationFailed("the VM has no network")
        self.gateway.attach(sandbox_id, Doors(*doors))
        self._attached.add(sandbox_id)

    def detach(self, sandbox_id: str) -> None:
        self._attached.discard(sandbox_id)
        self.gateway.detach(sandbox_id)

    async def enforce(self, record: SandboxRecord, lookups_of: str | None = None) -> None:
        """`lookups_of` is the sandbox whose DNS answers this one's processes may remember."""
        if record.id in self._attached:
            allowed = self.audit.read(lookups_of, allowed=True) if lookups_of else []
            names = [decision.host for _, decision in allowed if decision.kind == "dns"]
            policy, transforms = Policy.parse(**record.network), self.transforms.resolved(record.tenant, record.id)
            await self.gateway.update(record.id, policy, self._secrets(record), lookups=names, transforms=transforms)

    def count_secrets(self, tenant: str) -> int:
        return len(self.vault.kept[tenant]) + len(self.transforms.values[tenant])

    def placeholders(self, record: SandboxRecord) -> dict[str, str]:
        return {secret.env: secret.placeholder for secret in self._secrets(record)}

    def _secrets(self, record: SandboxRecord) -> list[Secret]:
        kept = self.vault.kept[record.tenant]
        return [kept[name].secret for name in record.secrets if name in kept]
