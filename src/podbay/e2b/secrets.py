"""The control plane's routes for secrets, which only header transforms can use."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.context import tenant
from podbay.api.fields import KIB, table_within, timestamp
from podbay.api.responses import reply
from podbay.e2b import views
from podbay.e2b.messages import Message, Routes, body, no_content, query
from podbay.e2b.network import placeholder
from podbay.e2b.state import State
from podbay.errors import Conflict, NotFound
from podbay.ids import random_id
from podbay.sandboxes.transforms import Value

routes: Routes[State, Request] = Routes()


class _Update(Message):
    value: str = Field(max_length=8 * KIB, pattern=r"\S", repr=False)
    metadata: Annotated[dict[str, str], AfterValidator(table_within(64, KIB, 16 * KIB))] | None = None


class _New(_Update):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")
    randomized_placeholder: bool = False


def _view(value: Value) -> views.Json:
    return {
        "secretID": value.id,
        "name": value.name,
        "currentVersion": value.version,
        "metadata": value.metadata,
        "createdAt": timestamp(value.created_at),
        "updatedAt": timestamp(value.updated_at),
        "randomizedPlaceholder": value.reference != value.name,
        "placeholder": placeholder(value.reference),
    }


def _find(state: State, request: Request, wanted: str) -> Value | None:
    values = state.context.fleet.network.transforms.values[tenant(request)]
    return values.get(wanted) or next((each for each in values.values() if each.name == wanted), None)


def _named(state: State, request: Request) -> Value:
    if not (value := _find(state, request, request.path_params["secret"])):
        raise NotFound("there is no such secret")
    return value


async def _enforce(state: State) -> None:
    """Returns when running sandboxes use the values as they are now, and would after a power cut."""
    fleet = state.context.fleet

    async def enforce(sandbox_id: str) -> None:
        with suppress(NotFound):
            await fleet.network.enforce(fleet.by_id(sandbox_id).record)

    await asyncio.gather(*map(enforce, fleet.network.transforms.users()))
    await fleet.ledger.database.sync()


@routes.on("POST /secrets")
async def create(state: State, request: Request) -> Response:
    wanted, now = await body(request, _New), time.time()
    if _find(state, request, wanted.name):
        raise Conflict(f"a secret named {wanted.name!r} exists already")
    fleet = state.context.fleet
    fleet.quotas.require(tenant(request), secrets=fleet.network.count_secrets(tenant(request)) + 1)
    value = Value(
        id=random_id("sec"),
        name=wanted.name,
        reference=f"v2.{os.urandom(16).hex()}" if wanted.randomized_placeholder else wanted.name,
        text=wanted.value,
        version=1,
        metadata=wanted.metadata or {},
        created_at=now,
        updated_at=now,
    )
    state.context.fleet.network.transforms.put_value(tenant(request), value)
    await _enforce(state)
    return reply(_view(value), 201)


@routes.on("GET /secrets")
async def listing(state: State, request: Request) -> Response:
    values = list(state.context.fleet.network.transforms.values[tenant(request)].values())
    return query(request, views.Paged).reply(values, lambda value: (value.created_at, value.id), _view)


@routes.on("GET /secrets/{secret}")
async def describe(state: State, request: Request) -> Response:
    return reply(_view(_named(state, request)))


@routes.on("POST /secrets/{secret}")
async def update(state: State, request: Request) -> Response:
    wanted, old = await body(request, _Update), _named(state, request)
    metadata = old.metadata if wanted.metadata is None else wanted.metadata
    change = {"text": wanted.value, "version": old.version + 1, "metadata": metadata, "updated_at": time.time()}
    state.context.fleet.network.transforms.put_value(tenant(request), value := old.model_copy(update=change))
    await _enforce(state)
    return reply(_view(value))


@routes.on("DELETE /secrets/{secret}")
async def delete(state: State, request: Request) -> Response:
    state.context.fleet.network.transforms.remove_value(tenant(request), _named(state, request))
    await _enforce(state)
    return no_content()
