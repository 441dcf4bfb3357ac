"""One kind of setting that sandboxes may have. It is read from memory, and lasts as long as its sandbox."""

from __future__ import annotations

from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict

from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.sandbox import Sandbox
from podbay.store.facets import FacetLedger


class Facet(BaseModel):
    model_config = ConfigDict(frozen=True)


F = TypeVar("F", bound=Facet)


class Facets(Generic[F]):
    def __init__(self, fleet: Fleet, kind: str, model: type[F]) -> None:
        self._ledger, self._kind = FacetLedger(fleet.ledger.database), kind
        stored = self._ledger.of_kind(kind).items()
        self._values = WeakKeyDictionary({fleet.by_id(owner): model.model_validate(value) for owner, value in stored})

    def get(self, sandbox: Sandbox) -> F | None:
        return self._values.get(sandbox)

    def put(self, sandbox: Sandbox, value: F | None) -> None:
        self._ledger.put(sandbox.id, self._kind, value and value.model_dump(mode="json"))
        if value:
            self._values[sandbox] = value
        else:
            self._values.pop(sandbox, None)

    def items(self) -> list[tuple[Sandbox, F]]:
        return [(sandbox, value) for sandbox, value in self._values.items() if not sandbox.gone.is_set()]
