"""What every route needs: the fleet, the keys, and a record of earlier replies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from podbay.api.idempotency import Idempotency
from podbay.api.tokens import Tokens
from podbay.sandboxes.deadlines import Deadlines
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.metrics import Metrics
from podbay.sandboxes.ports import Ports
from podbay.sandboxes.sandbox import Sandbox
from podbay.store.records import TENANT


@dataclass(frozen=True)
class Context:
    fleet: Fleet
    tokens: Tokens
    idempotency: Idempotency
    deadlines: Deadlines
    ports: Ports
    metrics: Metrics
    domain: str | None
    """Where clients reach this server over TLS, with the port unless that is 443."""


def context(connection: HTTPConnection) -> Context:
    # Not a FastAPI dependency: resolving one costs more than the rest of a quick request.
    found: Context = connection.scope["podbay"]
    return found


def tenant(connection: HTTPConnection) -> str:
    """Whose key came with the request."""
    return TENANT


@contextmanager
def using(connection: HTTPConnection, reference: str) -> Iterator[Sandbox]:
    sandbox = context(connection).fleet.get(reference)
    with sandbox.in_use():
        yield sandbox
