"""Routes for pausing, suspending, snapshots, rollback, forks, and export and import."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AliasChoices, AwareDatetime, BaseModel, Field
from typing_extensions import TypedDict

from podbay.api import paging, views
from podbay.api.context import context, find, tenant, using
from podbay.api.fields import Body, Duration, Time, text_within, timestamp
from podbay.api.idempotency import Reply
from podbay.api.responses import Ok, Streamed, documented, ok, reply, takes
from podbay.api.sandboxes import Name
from podbay.errors import InvalidRequest
from podbay.sandboxes import differences, migration
from podbay.sandboxes.orders import Order, operation_on
from podbay.sandboxes.sandbox import Sandbox
from podbay.snapshots.retention import Kind
from podbay.store.records import SnapshotRecord

router = APIRouter(prefix="/v1", tags=["snapshots"])

_EXPORT = "application/vnd.podbay.sandbox"
Reference = Annotated[str, text_within(256)]


class Taking(Body):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]{0,127}$")] | None = None


class RollingBack(Body):
    snapshot: Reference | None = Field(None, validation_alias=AliasChoices("snapshot", "snapshot_name"))
    ago: Duration | None = None
    at: AwareDatetime | None = None


class Forking(Body):
    count: int = Field(1, ge=1, le=100)
    snapshot: Reference | None = None


class Snapshot(TypedDict):
    id: str
    sandbox_id: str
    name: str | None
    kind: str
    state: str
    size_bytes: int
    pause_ms: float
    created_at: Time


class RolledBack(views.Accepted):
    undo: Snapshot


class Forked(views.Accepted):
    sandboxes: list[views.Sandbox]


class Difference(TypedDict):
    path: str
    change: str
    is_folder: bool


class Differences(TypedDict):
    changes: list[Difference]


def _view(record: SnapshotRecord) -> Snapshot:
    return Snapshot(
        id=record.id,
        sandbox_id=record.sandbox_id,
        name=record.name,
        kind=record.kind,
        state="ready",
        size_bytes=record.size_bytes,
        pause_ms=round(record.pause * 1000, 1),
        created_at=timestamp(record.created_at),
    )


def _find(request: Request, reference: str) -> SnapshotRecord:
    return context(request).fleet.snapshots.get(tenant(request), reference)


async def _operate(
    request: Request,
    sandbox: str,
    verb: str,
    body: BaseModel | None,
    work: Callable[[Sandbox], Awaitable[Reply | None]],
) -> Response:
    async def operate() -> Reply:
        started = time.time()
        with using(request, sandbox) as box:
            more = await work(box)
        context(request).fleet.ledger.add_operation(operation := operation_on(box.record, verb, started))
        return {**views.accepted(operation, box.record), **(more or {})}

    return reply(await context(request).idempotency.once(request, body, operate), 202)


@router.post("/sandboxes/{sandbox}:pause", status_code=202, response_model=views.Accepted)
async def pause_sandbox(request: Request, sandbox: str) -> Response:
    """Freeze it in memory."""
    return await _operate(request, sandbox, "pause", None, Sandbox.pause)


@router.post("/sandboxes/{sandbox}:suspend", status_code=202, response_model=views.Accepted)
async def suspend_sandbox(request: Request, sandbox: str) -> Response:
    """Free its memory, and keep its processes."""
    return await _operate(request, sandbox, "suspend", None, Sandbox.suspend)


@router.post("/sandboxes/{sandbox}:stop", status_code=202, response_model=views.Accepted)
async def stop_sandbox(request: Request, sandbox: str) -> Response:
    """Keep only its disk."""
    return await _operate(request, sandbox, "stop", None, Sandbox.stop)


@router.post("/sandboxes/{sandbox}:wake", status_code=202, response_model=views.Accepted)
async def wake_sandbox(request: Request, sandbox: str) -> Response:
    """One that is stopped or has failed boots from its disk."""
    return await _operate(request, sandbox, "wake", None, Sandbox.wake)


@router.post("/sandboxes/{sandbox}:rollback", status_code=202, response_model=RolledBack)
async def roll_back(request: Request, sandbox: str, body: RollingBack) -> Response:
    """To a snapshot, or to the last one that was taken by a time."""
    if sum(value is not None for _, value in body) != 1:
        raise InvalidRequest("give exactly one of snapshot, ago and at", field="snapshot")

    async def work(box: Sandbox) -> Reply:
        library = context(request).fleet.snapshots
        moment = body.at.timestamp() if body.at else library.clock() - (body.ago or 0)
        return {
            "undo": _view(
                await box.rollback(_find(request, body.snapshot) if body.snapshot else library.at(box.id, moment))
            )
        }

    return await _operate(request, sandbox, "rollback", body, work)


@router.post("/sandboxes/{sandbox}:fork", status_code=202, response_model=Forked)
async def fork_sandbox(request: Request, sandbox: str, body: Forking | None = None) -> Response:
    async def work(box: Sandbox) -> Reply:
        fleet, wanted = context(request).fleet, body or Forking()
        copies = await fleet.fork(box, wanted.count, _find(request, wanted.snapshot) if wanted.snapshot else None)
        return {"sandboxes": [views.sandbox(copy.record) for copy in copies]}

    return await _operate(request, sandbox, "fork", body, work)


@router.post("/sandboxes/{sandbox}/snapshots", status_code=201, response_model=Snapshot)
async def take_snapshot(request: Request, sandbox: str, body: Taking | None = None) -> Response:
    name = body.name if body else None
    if name and name.startswith("snap_"):
        raise InvalidRequest("a snapshot's name must not start with snap_", field="name")

    async def take() -> Reply:
        with using(request, sandbox) as box:
            return {**_view(await box.snapshot(name))}

    return reply(await context(request).idempotency.once(request, body, take), 201)


@router.get("/sandboxes/{sandbox}/snapshots", response_model=paging.Page[Snapshot])
async def list_snapshots(
    request: Request, sandbox: str, limit: paging.Limit = 0, cursor: paging.Cursor = None
) -> Response:
    """Newest first."""
    return _listing(request, find(request, sandbox).id, limit, cursor)


@router.get("/snapshots", response_model=paging.Page[Snapshot])
async def list_named_snapshots(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    return _listing(request, None, limit, cursor)


def _listing(request: Request, sandbox_id: str | None, limit: int, cursor: str | None) -> Response:
    ledger = context(request).fleet.snapshots.ledger
    found = paging.page(
        limit,
        cursor,
        lambda key, count: ledger.listing(
            sandbox_id, named_by=None if sandbox_id else tenant(request), before=key, limit=count
        ),
        lambda record: (record.created_at, record.id),
        _view,
    )
    return reply(found)


@router.get("/snapshots/{snapshot:path}", response_model=Snapshot)
async def get_snapshot(request: Request, snapshot: str) -> Response:
    return reply(_view(_find(request, snapshot)))


@router.delete("/snapshots/{snapshot:path}", response_model=Ok)
async def delete_snapshot(request: Request, snapshot: str) -> Response:
    fleet = context(request).fleet
    fleet.remove_snapshot(_find(request, snapshot))
    return ok()


@router.get("/sandboxes/{sandbox}/diff", response_model=Differences)
async def diff_sandbox(request: Request, sandbox: str, snapshot: str) -> Response:
    """The files that have changed since a snapshot."""
    fleet = context(request).fleet
    with using(request, sandbox) as box:
        return reply(
            {"changes": [each._asdict() for each in await differences.since(fleet.host, box, _find(request, snapshot))]}
        )


@router.get("/sandboxes/{sandbox}/export", response_class=Response, responses=documented(_EXPORT, "The sandbox"))
async def export_sandbox(request: Request, sandbox: str) -> Response:
    async def pieces() -> AsyncGenerator[bytes]:
        with using(request, sandbox) as box:
            snapshot = await box.snapshot(kind=Kind.FORK)
            async with aclosing(migration.export(context(request).fleet.host, snapshot)) as exported:
                async for piece in exported:
                    yield piece

    return Streamed(pieces(), _EXPORT)


@router.put("/imports", status_code=201, response_model=views.Accepted, openapi_extra=takes(_EXPORT))
async def import_sandbox(request: Request, name: Annotated[Name | None, Query()] = None) -> Response:
    """It starts with no network and no secrets."""
    created = await context(request).fleet.receive(Order(name=name, tenant=tenant(request)), request.stream())
    return reply(views.accepted(created.operation, created.sandbox.record), 201)
