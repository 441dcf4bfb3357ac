"""Header transforms at rest, and the named values in them. Both are sealed, since either may be a credential."""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field

from podbay.errors import InvalidRequest
from podbay.gateway.transforms import Transform
from podbay.sandboxes.vault import Vault
from podbay.store.database import Database
from podbay.store.facets import FacetLedger
from podbay.store.values import ValueLedger

Templates = Mapping[str, Mapping[str, Sequence[str]]]
"""For each host, each header's value in pieces: text, the reference of a value, text, and so on."""

_KIND = "transforms"


class Value(BaseModel):
    """A credential that is bound to no host until a sandbox's transform refers to it."""

    id: str
    name: str
    reference: str
    text: str = Field(repr=False)
    version: int
    metadata: dict[str, str]
    created_at: float
    updated_at: float


class Transforms:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._facets, self._ledger, self._vault = FacetLedger(database), ValueLedger(database), vault
        self.values = defaultdict[str, dict[str, Value]](dict)
        """For each tenant, by id."""
        for tenant, key, sealed in self._ledger.all():
            self.values[tenant][key] = Value.model_validate_json(vault.unseal(f"{tenant}/{key}", sealed))

    def put_value(self, tenant: str, value: Value) -> None:
        self._ledger.put(tenant, value.id, self._vault.seal(f"{tenant}/{value.id}", value.model_dump_json().encode()))
        self.values[tenant][value.id] = value

    def remove_value(self, tenant: str, value: Value) -> None:
        self._ledger.put(tenant, value.id, None)
        del self.values[tenant][value.id]

    def users(self) -> list[str]:
        """The ids of the sandboxes that have any."""
        return list(self._facets.of_kind(_KIND))

    def check(self, tenant: str, templates: Templates) -> None:
        known = {value.reference for value in self.values[tenant].values()}
        for host, headers in templates.items():
            Transform.parse(host, {name: "x".join(pieces[::2]) for name, pieces in headers.items()}, {})
            for reference in (each for pieces in headers.values() for each in pieces[1::2] if each not in known):
                raise InvalidRequest(f"there is no secret {reference[:128]!r}")

    def put(self, sandbox_id: str, templates: Templates) -> None:
        sealed = self._vault.seal(sandbox_id, json.dumps(templates).encode())
        self._facets.put(sandbox_id, _KIND, base64.b64encode(sealed).decode() if templates else None)

    def templates(self, sandbox_id: str) -> Templates:
        sealed = self._facets.get(sandbox_id, _KIND)
        found: Templates = json.loads(self._vault.unseal(sandbox_id, base64.b64decode(sealed))) if sealed else {}
        return found

    def resolved(self, tenant: str, sandbox_id: str) -> list[Transform]:
        return [self._resolve(tenant, host, headers) for host, headers in self.templates(sandbox_id).items()]

    def _resolve(self, tenant: str, host: str, headers: Mapping[str, Sequence[str]]) -> Transform:
        """A header is left out when one of its values has been deleted, or could not be sent."""
        usable = {each.reference: each for each in self.values[tenant].values() if each.text.isprintable()}
        finished, secrets = dict[str, str](), dict[str, str]()
        for name, pieces in headers.items():
            if usable.keys() >= set(pieces[1::2]):
                texts = (usable[piece].text if odd % 2 else piece for odd, piece in enumerate(pieces))
                finished[name] = "".join(texts).strip()
                secrets |= {f"value:{usable[each].name}": usable[each].text.strip() for each in pieces[1::2]}
        return Transform.parse(host, finished, secrets)
