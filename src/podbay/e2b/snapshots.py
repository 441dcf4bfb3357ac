"""The control plane's routes for forks and snapshots."""

from __future__ import annotations

import asyncio
import os

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api import ingress
from podbay.api.context import tenant
from podbay.api.responses import reply
from podbay.e2b import views
from podbay.e2b.messages import Message, Routes, body, query
from podbay.e2b.sandboxes import Seconds, enrol, running
from podbay.e2b.state import State
from podbay.errors import InvalidRequest
from podbay.snapshots.retention import Kind
from podbay.store.records import SnapshotRecord

routes: Routes[State, Request] = Routes()


class _Fork(Message):
    count: int = Field(1, ge=1, le=100)
    timeout: Seconds = 15


class _Take(Message):
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]{0,127}(:default)?$")
    memory: bool = True


class _Filter(views.Paged):
    sandbox: str | None = Field(None, alias="sandboxID")
    name: str | None = None


@routes.on("POST /sandboxes/{sandbox}/fork")
async def fork(state: State, request: Request) -> Response:
    wanted, parent, context = await body(request, _Fork), running(state, request), state.context
    inherited = state.terms(parent), context.ports.exposure(parent)
    with parent.in_use():
        copies = await context.fleet.fork(parent, wanted.count)
    await asyncio.gather(*(enrol(state, copy, *inherited, wanted.timeout) for copy in copies))
    return reply([{"sandbox": views.handle(state, copy)} for copy in copies], 201)


def _view(snapshot: SnapshotRecord) -> views.Json:
    return {"snapshotID": f"{snapshot.name}:default", "names": [f"{snapshot.name}:default"]}


@routes.on("POST /sandboxes/{sandbox}/snapshots")
async def take(state: State, request: Request) -> Response:
    """Each gets a name, since only those outlive their sandbox. A name that is used again moves to the new one."""
    wanted, sandbox, fleet = await body(request, _Take), state.named(request), state.context.fleet
    name = views.template(wanted.name or os.urandom(10).hex())
    if not wanted.memory or name.startswith("snap_"):
        raise InvalidRequest("a snapshot always has the sandbox's memory, and its name cannot start with snap_")
    with sandbox.in_use():
        if not fleet.snapshots.ledger.find(tenant(request), name):
            return reply(_view(await sandbox.snapshot(name)), 201)
        unnamed = await sandbox.snapshot(kind=Kind.FORK)
    fleet.remove_snapshot(fleet.snapshots.get(tenant(request), name))
    named = fleet.snapshots.copy(unnamed, sandbox.id, Kind.MANUAL, name)
    await fleet.ledger.database.sync()
    return reply(_view(named), 201)


@routes.on("GET /snapshots")
async def listing(state: State, request: Request) -> Response:
    wanted = query(request, _Filter)
    found = [
        each
        for each in state.context.fleet.snapshots.ledger.listing(named_by=tenant(request))
        if wanted.sandbox in (None, each.sandbox_id, ingress.label(each.sandbox_id))
        and (wanted.name is None or views.template(wanted.name) == each.name)
    ]
    return wanted.reply(found, lambda each: (each.created_at, each.id), _view)
