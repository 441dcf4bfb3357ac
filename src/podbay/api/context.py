"""What every route needs: the fleet, the keys, and a record of earlier replies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from podbay.api.idempotency import Idempotency
from podbay.api.keyring import Keyring, allows, require_current
from podbay.api.scopes import Scope, needed
from podbay.api.throttle import Throttle
from podbay.api.tokens import Tokens
from podbay.builder.service import Builder
from podbay.errors import Forbidden, Unauthorized
from podbay.sandboxes.deadlines import Deadlines
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.metrics import Metrics
from podbay.sandboxes.ports import Ports
from podbay.sandboxes.sandbox import Sandbox
from podbay.store.tenants import KeyRecord


@dataclass(frozen=True)
class Context:
    fleet: Fleet
    tokens: Tokens
    keyring: Keyring
    throttle: Throttle
    idempotency: Idempotency
    deadlines: Deadlines
    ports: Ports
    metrics: Metrics
    builder: Builder
    domain: str | None
    """Where clients reach this server over TLS, with the port unless that is 443."""
    restart: Callable[[], None]


def context(connection: HTTPConnection) -> Context:
    # Not a FastAPI dependency: resolving one costs more than the rest of a quick request.
    found: Context = connection.scope["podbay"]
    return found


def sign_in(connection: HTTPConnection, key: KeyRecord | None, scope: Scope | None = None) -> None:
    """Let a request act as its key, if that has `scope`: by default, what its method and path need."""
    if not key:
        raise Unauthorized("send an API key as `Authorization: Bearer`; `podbay env` prints the server's own")
    require_current(key)
    scope = scope or needed(connection.scope.get("method", "WEBSOCKET"), connection.scope["path"])
    connection.scope["key"] = key
    require_scope(connection, scope)
    charge(connection, key.tenant)


def require_scope(connection: HTTPConnection, scope: Scope) -> None:
    if not allows(caller(connection), scope):
        raise Forbidden(f"this needs a key with the scope `{scope}`", scope=scope)


def charge(connection: HTTPConnection, owner: str) -> None:
    """Count a request against a tenant's quota, until the gate sees it end."""
    if "charged" not in connection.scope:
        context(connection).throttle.enter(owner)
        connection.scope["charged"] = owner


def caller(connection: HTTPConnection) -> KeyRecord:
    key: KeyRecord = connection.scope["key"]
    return key


def tenant(connection: HTTPConnection) -> str:
    """Whose key came with the request."""
    return caller(connection).tenant


def find(connection: HTTPConnection, reference: str) -> Sandbox:
    return context(connection).fleet.get(tenant(connection), reference)


@contextmanager
def using(connection: HTTPConnection, reference: str) -> Iterator[Sandbox]:
    sandbox = find(connection, reference)
    with sandbox.in_use():
        yield sandbox
