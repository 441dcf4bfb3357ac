"""Puts the routes together, and maps every error to HTTP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from podbay.api import (
    builds,
    deadlines,
    events,
    files,
    interpreter,
    metrics,
    monitoring,
    network,
    ports,
    processes,
    sandboxes,
    secrets,
    sessions,
    snapshots,
    system,
    templates,
    tenants,
    volumes,
)
from podbay.api.context import Context
from podbay.api.gate import Gate
from podbay.api.idempotency import Idempotency
from podbay.api.keyring import Keyring
from podbay.api.responses import Error, failure
from podbay.api.throttle import Throttle
from podbay.api.tokens import Tokens
from podbay.builder.service import Builder
from podbay.errors import InvalidRequest, NotFound, PodbayError
from podbay.sandboxes.deadlines import Deadlines
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.metrics import Metrics
from podbay.sandboxes.ports import Ports

# Those with the most traffic come first: routes are tried in order.
_MODULES = (
    *(processes, sandboxes, files, interpreter, snapshots, network),
    *(ports, deadlines, metrics, sessions, secrets, volumes, templates, builds, events, tenants, monitoring, system),
)
# A wrong value is a 400. A body of the wrong shape is a 422.
_WRONG_VALUE = ("value_error", "greater_than", "less_than", "too_", "string_too", "string_unicode", "json_invalid")


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}


def build(fleet: Fleet, tokens: Sequence[str], domain: str | None, restart: Callable[[], None]) -> Gate:
    app = _Api(
        title="Podbay",
        version=version("podbay"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": Error, "description": "An error"}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (PodbayError, RequestValidationError, HTTPException, ClientDisconnect), _refuse
        ),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for module in _MODULES:
        app.include_router(module.router)
    # Starlette's outermost layer would answer an unexpected error in plain text, before the gate could.
    stack = app.build_middleware_stack()
    app.middleware_stack = getattr(stack, "app", stack)
    limits = Deadlines(fleet)
    services = limits, Ports(fleet, limits), Metrics()
    access = Tokens(tokens[0]), Keyring(fleet.ledger.database, tokens), Throttle(fleet.quotas)
    return Gate(app, Context(fleet, *access, Idempotency(fleet.ledger), *services, Builder(fleet), domain, restart))


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, PodbayError):
        return failure(request.scope, error)
    if isinstance(error, HTTPException):
        kind = NotFound if error.status_code == 404 else InvalidRequest
        response = failure(request.scope, kind(f"{error.detail}: {request.scope['path'][:200]}"), error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        where, *place = problem["loc"]
        field = "body" if problem["type"] == "json_invalid" else ".".join(map(str, place))[:200] or where
        refusal = InvalidRequest(f"{field}: {problem['msg'].removeprefix('Value error, ')}", field=field)
        return failure(
            request.scope, refusal, 400 if where != "body" or problem["type"].startswith(_WRONG_VALUE) else 422
        )
    return failure(request.scope, InvalidRequest("the request's body broke off"))
