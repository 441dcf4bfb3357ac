"""How much each tenant may have."""

from __future__ import annotations

from collections.abc import Mapping

from podbay.errors import QuotaExceeded
from podbay.settings import Quota
from podbay.store.database import Database
from podbay.store.records import TENANT
from podbay.store.tenants import TenantLedger


class Quotas:
    def __init__(self, database: Database, usual: Quota) -> None:
        self._ledger, self._usual = TenantLedger(database), usual.model_dump()
        self._own = self._ledger.quotas()

    def tenants(self) -> set[str]:
        """Those that have limits of their own."""
        return set(self._own)

    def of(self, tenant: str) -> Mapping[str, int]:
        """The operator's own tenant has no limits but those that were set for it by name."""
        return ({} if tenant == TENANT else self._usual) | self._own.get(tenant, {})

    def change(self, tenant: str, limits: Mapping[str, int | None]) -> None:
        """None gives a limit its usual value again. Nothing that the tenant has already is taken away."""
        own = {name: most for name, most in {**self._own.get(tenant, {}), **limits}.items() if most is not None}
        self._ledger.put_quota(tenant, own)
        self._own[tenant] = own

    def require(self, tenant: str, **totals: int) -> None:
        """Each of `totals` is what the tenant would have if the request were carried out."""
        limits = self.of(tenant)
        for name, total in totals.items():
            if total > limits.get(name, total):
                message = f"this would bring {name} to {total}, and the quota of the tenant {tenant} is {limits[name]}"
                raise QuotaExceeded(message, quota=name)
