"""The control plane's routes for sandboxes. Clients before 2.51 use them without `/v2`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote

from pydantic import AfterValidator, AwareDatetime, Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.context import tenant
from podbay.api.fields import KIB, Env, GuestPath, table_within, text_within
from podbay.api.idempotency import Reply
from podbay.api.responses import reply
from podbay.e2b import views
from podbay.e2b.messages import Message, Routes, body, no_content, query
from podbay.e2b.network import Egress, Network, Unsupported, Update
from podbay.e2b.state import State, Terms, has_ended
from podbay.errors import Conflict, InvalidRequest, NotFound
from podbay.machine.driver import Shape
from podbay.sandboxes import mounts
from podbay.sandboxes.deadlines import Action
from podbay.sandboxes.orders import Order
from podbay.sandboxes.ports import Exposure
from podbay.sandboxes.sandbox import Sandbox

routes: Routes[State, Request] = Routes()

Seconds = Annotated[int, Field(ge=0, lt=2**31)]
Retention = Annotated[int, Field(ge=3600, le=100 * 366 * 24 * 3600)]


class _AutoResume(Message):
    enabled: bool = False


class _Mount(Message):
    name: Annotated[str, text_within(128)]
    path: GuestPath


class _Sized(Message):
    timeout: Seconds | None = None
    cpu_count: int | None = Field(None, ge=1, le=32)
    memory_mb: int | None = Field(None, ge=256, le=65536, alias="memoryMB")


class _Create(_Sized):
    template: Annotated[str, text_within(384)] = Field(alias="templateID")
    metadata: Annotated[dict[str, str], AfterValidator(table_within(256, 8 * KIB, 64 * KIB))] | None = None
    env_vars: Env | None = None
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: _AutoResume | None = None
    paused_retention_seconds: Retention | None = None
    allow_internet_access: bool | None = None
    network: Network | None = None
    iam: Unsupported = None
    volume_mounts: list[_Mount] | None = None

    def terms(self) -> Terms:
        action: Action = "delete" if not self.auto_pause else "suspend" if self.auto_pause_memory else "stop"
        resumes = bool(self.auto_resume and self.auto_resume.enabled)
        if resumes and action == "stop":
            raise InvalidRequest("autoResume needs a pause that keeps memory")
        return Terms(
            on_timeout=action,
            auto_resume=resumes,
            retention=self.paused_retention_seconds,
            internet=self.allow_internet_access,
            network=(self.network or Network()).shown(),
        )


class _Connect(_Sized):
    memory: bool = True


class _Pause(Message):
    memory: bool = True


class _Timeout(Message):
    timeout: Seconds


class _Refresh(Message):
    duration: Seconds = 15


class _Keep(Message):
    paused_retention_seconds: Retention | None


class _Filter(views.Paged):
    metadata: str = ""
    state: str = "running,paused"
    template: str | None = None
    started_after: AwareDatetime | None = None
    order: Literal["asc", "desc"] = "desc"


def _default_timeout(request: Request, given: int | None) -> int:
    return given if given is not None else 300 if request.scope["path"].startswith("/v2/") else 15


@asynccontextmanager
async def _or_deleted(state: State, sandbox: Sandbox) -> AsyncIterator[None]:
    """Nobody has its id yet, so with no deadline it would stay for ever."""
    try:
        yield
    except BaseException:
        await asyncio.shield(state.context.fleet.delete(sandbox))
        raise


async def enrol(state: State, sandbox: Sandbox, terms: Terms, exposure: Exposure, timeout: int) -> None:
    async with _or_deleted(state, sandbox):
        await state.context.deadlines.set(sandbox, terms.deadline(timeout))
        state.facets.put(sandbox, terms)
        state.context.ports.expose(sandbox, exposure)
    state.context.metrics.track(sandbox)


@routes.on("POST (/v2)?/sandboxes")
async def create(state: State, request: Request) -> Response:
    wanted = await body(request, _Create)
    network, terms = wanted.network or Network(), wanted.terms()
    volumes = [(each.name, each.path, False) for each in wanted.volume_mounts or ()]
    usual = state.context.fleet.catalog.shape(views.template(wanted.template), tenant(request))
    order = Order(
        template=views.template(wanted.template),
        shape=Shape(wanted.cpu_count or usual.vcpu, wanted.memory_mb or usual.memory_mib, usual.disk_mib),
        env=wanted.env_vars or {},
        metadata={**(wanted.metadata or {})},
        access=state.context.fleet.network.access(
            tenant(request), network.policy(terms.internet), (), network.templates()
        ),
        tenant=tenant(request),
        mounts=mounts.resolve(state.context.fleet.volumes, tenant(request), volumes),
    )

    async def make() -> Reply:
        sandbox = (await state.context.fleet.create(order)).sandbox
        await enrol(state, sandbox, terms, network.exposure(), _default_timeout(request, wanted.timeout))
        return {"id": sandbox.id}

    made = await state.context.idempotency.once(request, wanted, make)
    return reply(views.handle(state, state.named(request, made["id"])), 201)


@routes.on("GET (?P<paged>/v2)?/sandboxes")
async def listing(state: State, request: Request) -> Response:
    wanted, fleet = query(request, _Filter), state.context.fleet
    states = wanted.state.split(",") if request.path_params["paged"] else ["running"]
    labels = [(unquote(key), unquote(value)) for key, value in parse_qsl(wanted.metadata, keep_blank_values=True)]
    records = fleet.ledger.list_sandboxes(
        tenant(request), metadata=labels[:256], states=(), name=None, before=None, limit=2**31
    )
    # Times are shown to the microsecond, and one that was shown has to match.
    since = wanted.started_after.timestamp() - 1e-6 if wanted.started_after else 0
    found = [
        sandbox
        for sandbox in (fleet.by_id(record.id) for record in records if record.created_at >= since)
        if not has_ended(sandbox)
        and views.status(state, sandbox) in states
        and views.template(wanted.template or "")
        in ("", views.template(made := sandbox.record.template), made.split(":")[0])
    ]
    if not request.path_params["paged"]:
        return reply([views.listed(state, sandbox) for sandbox in found])
    newest = wanted.order == "desc"
    return wanted.reply(
        found, lambda box: (box.record.created_at, box.id), lambda box: views.listed(state, box), newest
    )


@routes.on("GET /sandboxes/{sandbox}")
async def describe(state: State, request: Request) -> Response:
    return reply(views.detail(state, state.named(request)))


@routes.on("DELETE /sandboxes/{sandbox}")
async def kill(state: State, request: Request) -> Response:
    await state.context.fleet.delete(state.owned(request, request.path_params["sandbox"]))
    return no_content()


async def _extend(state: State, sandbox: Sandbox, seconds: int) -> None:
    """Never shortens a sandbox's life, so one that was made natively with no deadline gets none."""
    deadline = state.context.deadlines.get(sandbox)
    if deadline and (deadline.passed or deadline.at < time.time() + seconds):
        await state.context.deadlines.set(sandbox, state.terms(sandbox).deadline(seconds))


@routes.on("POST (/v2)?/sandboxes/{sandbox}/(?P<verb>connect|resume)")
async def connect(state: State, request: Request) -> Response:
    wanted, sandbox = await body(request, _Connect), state.named(request)
    paused, record = state.is_paused(sandbox), sandbox.record
    if not paused and request.path_params["verb"] == "resume":
        raise Conflict("the sandbox is already running")
    if wanted.cpu_count not in (None, record.vcpu) or wanted.memory_mb not in (None, record.memory_mib):
        raise InvalidRequest("a sandbox keeps the processors and memory that it was made with")
    await _extend(state, sandbox, _default_timeout(request, wanted.timeout))
    if has_ended(sandbox):
        raise NotFound("the sandbox's time is up")
    if paused and not wanted.memory:
        await sandbox.stop()
    await sandbox.wake()
    return reply(views.handle(state, sandbox), 201 if paused else 200)


def running(state: State, request: Request) -> Sandbox:
    if state.is_paused(sandbox := state.named(request)):
        raise Conflict("the sandbox is paused")
    return sandbox


@routes.on("POST /sandboxes/{sandbox}/pause")
async def pause(state: State, request: Request) -> Response:
    wanted, sandbox = await body(request, _Pause), running(state, request)
    await state.context.deadlines.set(sandbox, state.terms(sandbox).deadline(0, "suspend" if wanted.memory else "stop"))
    return no_content()


@routes.on("POST /sandboxes/{sandbox}/timeout")
async def set_timeout(state: State, request: Request) -> Response:
    wanted, sandbox = await body(request, _Timeout), running(state, request)
    await state.context.deadlines.set(sandbox, state.terms(sandbox).deadline(wanted.timeout))
    return no_content()


@routes.on("POST /sandboxes/{sandbox}/refreshes")
async def refresh(state: State, request: Request) -> Response:
    wanted = await body(request, _Refresh)
    await _extend(state, running(state, request), wanted.duration)
    return no_content()


@routes.on("PUT /sandboxes/{sandbox}/paused-retention")
async def set_retention(state: State, request: Request) -> Response:
    change = {"retention": (await body(request, _Keep)).paused_retention_seconds}
    sandbox = state.named(request)
    state.facets.put(sandbox, state.terms(sandbox).model_copy(update=change))
    if deadline := state.context.deadlines.get(sandbox):
        await state.context.deadlines.set(sandbox, deadline.model_copy(update=change))
    return no_content()


@routes.on("PUT /sandboxes/{sandbox}/network")
async def set_network(state: State, request: Request) -> Response:
    wanted, sandbox = await body(request, Update), state.named(request)
    terms, egress = state.terms(sandbox), {field.alias for field in Egress.model_fields.values()}
    policy = wanted.policy(wanted.allow_internet_access)
    access = state.context.fleet.network.access(sandbox.tenant, policy, sandbox.record.secrets, wanted.templates())
    await state.context.fleet.set_access(sandbox, access)
    shown = {name: value for name, value in terms.network.items() if name not in egress}
    shown |= wanted.shown()
    state.facets.put(sandbox, terms.model_copy(update={"network": shown, "internet": wanted.allow_internet_access}))
    return no_content()
