"""Routes for sandboxes and the operations on them."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, Field

from podbay.api import paging, views
from podbay.api.context import context, find, tenant, using
from podbay.api.fields import KIB, Body, Duration, Env, GuestPath, table_within, text_within
from podbay.api.idempotency import Reply
from podbay.api.network import Rules
from podbay.api.responses import EVENT_STREAM, Streamed, documented, event, reply
from podbay.errors import FailedPrecondition, InvalidRequest, NotFound
from podbay.machine.driver import Shape
from podbay.sandboxes import mounts
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.orders import Order, fit

router = APIRouter(prefix="/v1", tags=["sandboxes"])


def _name(name: str) -> str:
    if name.startswith("sbx_") or not name.isprintable():
        raise ValueError("must be printable, and must not start with sbx_")
    return name


def _metadata(table: dict[str, object]) -> dict[str, object]:
    for key, value in table.items():
        if not (isinstance(value, str) or (isinstance(value, int) and -(2**63) <= value < 2**63)):
            raise ValueError(f"{key[:128]!r} must be a string, a 64-bit integer or a boolean")
    return table


Name = Annotated[str, text_within(256), AfterValidator(_name)]


class Resources(Body):
    vcpu: int | None = Field(None, ge=1, le=32)
    memory_mib: int | None = Field(None, ge=256, le=65536)
    disk_mib: int | None = Field(None, ge=1, le=1024 * 1024)

    def asked(self) -> dict[str, int]:
        fitted = fit(Shape(**{name: value for name, value in self if value is not None}))
        return {name: getattr(fitted, name) for name, value in self if value is not None}

    def shape(self, usual: Shape) -> Shape:
        return replace(usual, **self.asked())


class VolumeMount(Body):
    volume: Annotated[str, text_within(128)] = Field(description="Its name or its id.")
    path: GuestPath
    read_only: bool = False


class CreateSandbox(Rules):
    template: Annotated[str, text_within(384)]
    runtime: Literal["firecracker", "fc", "cloud-hypervisor", "ch", "gvisor", "gv", "qemu", "qemu-emulated"] | None = (
        Field(None, description="A preference only. The reply names the runtime that was used.")
    )
    name: Name | None = None
    env: Env | None = None
    metadata: (
        Annotated[dict[str, object], AfterValidator(_metadata), AfterValidator(table_within(64, KIB, 16 * KIB))] | None
    ) = None
    resources: Resources | None = None
    volume_mounts: list[VolumeMount] | None = None
    ephemeral: bool = Field(False, description="Delete it once no request has been open on it for five seconds.")
    snapshots: Literal["rolling", "command", "off"] | None = Field(None, description="`command` adds one before each.")
    idle_timeout: Duration | None = None
    idle_action: Literal["suspend", "delete", "none"] | None = None
    prepare: bool = Field(True, description="If false, answer 412 rather than wait for the template to be prepared.")


@router.post("/sandboxes", status_code=202, response_model=views.Accepted)
async def create_sandbox(request: Request, body: CreateSandbox) -> Response:
    async def create() -> Reply:
        fleet = context(request).fleet
        shape = (body.resources or Resources()).shape(fleet.catalog.shape(body.template, tenant(request)))
        access = body.access(fleet.network, owner := tenant(request))
        metadata = {key: value for key, value in (body.metadata or {}).items() if isinstance(value, str | int)}
        habits = body.model_dump(include={"snapshots", "idle_timeout", "idle_action"}, exclude_none=True)
        wanted = [(each.volume, each.path, each.read_only) for each in body.volume_mounts or ()]
        mounted = mounts.resolve(fleet.volumes, owner, wanted)
        order = Order(
            body.template, shape, body.name, body.env or {}, metadata, body.ephemeral, access, habits, owner, mounted
        )
        if not body.prepare and not fleet.is_ready(order):
            raise FailedPrecondition(f"{body.template} is not prepared at this size", reason="template_not_ready")
        created = await fleet.create(order)
        return {**views.accepted(created.operation, created.sandbox.record), "from_pool": created.pooled}

    return reply(await context(request).idempotency.once(request, body, create), 202)


@router.get("/sandboxes", response_model=paging.Page[views.Sandbox])
async def list_sandboxes(
    request: Request,
    limit: paging.Limit = 0,
    cursor: paging.Cursor = None,
    name: str | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    metadata: Annotated[list[str] | None, Query(description="KEY=VALUE; all must match", max_length=64)] = None,
) -> Response:
    """Newest first."""
    if not all("=" in pair for pair in metadata or ()):
        raise InvalidRequest("a metadata filter is KEY=VALUE", field="metadata")
    wanted = [(key, value) for key, _, value in (pair.partition("=") for pair in metadata or ())]
    ledger = context(request).fleet.ledger
    found = paging.page(
        limit,
        cursor,
        lambda key, count: ledger.list_sandboxes(
            tenant(request), metadata=wanted, states=state or (), name=name, before=key, limit=count
        ),
        lambda record: (record.created_at, record.id),
        views.sandbox,
    )
    return reply(found)


@router.get("/sandboxes/{sandbox}", response_model=views.Sandbox)
async def get_sandbox(request: Request, sandbox: str) -> Response:
    return reply(views.sandbox(find(request, sandbox).record))


@router.delete("/sandboxes/{sandbox}", status_code=202, response_model=views.Accepted)
async def delete_sandbox(request: Request, sandbox: str) -> Response:
    async def delete() -> Reply:
        fleet = context(request).fleet
        target = find(request, sandbox)
        return {**views.accepted(await fleet.delete(target), target.record)}

    return reply(await context(request).idempotency.once(request, None, delete), 202)


@router.get("/sandboxes/{sandbox}/hold", response_class=Response, responses=documented(EVENT_STREAM, "Stays open"))
async def hold_sandbox(request: Request, sandbox: str) -> Response:
    """Keeps an ephemeral sandbox alive for as long as this request is open."""

    async def events() -> AsyncGenerator[bytes]:
        with using(request, sandbox) as held:
            yield event("held", sandbox_id=held.id)
            await held.gone.wait()

    return Streamed(events(), EVENT_STREAM)


@router.get("/operations/{operation}", response_model=views.Operation)
async def get_operation(request: Request, operation: str) -> Response:
    if record := context(request).fleet.ledger.find_operation(tenant(request), operation):
        return reply(views.operation(record))
    raise NotFound(f"there is no operation {operation!r}")
