"""Routes about the server itself."""

import time
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import context, tenant
from podbay.api.fields import Time, timestamp
from podbay.api.responses import Ok, Streamed, documented, reply
from podbay.sandboxes import backup, storage
from podbay.sandboxes.lifecycle import LIVE

router = APIRouter(tags=["server"])

_ZSTD = "application/zstd"
_VERSION, _STARTED = version("podbay"), time.time()


class Status(TypedDict):
    running: int
    pool_ready: int
    version: str
    started_at: Time


@router.get("/v1/status", response_model=Status)
async def status(request: Request) -> Response:
    """`running` counts the caller's tenant's sandboxes."""
    found = context(request)
    running = sum(each.tenant == tenant(request) and each.record.state in LIVE for each in found.fleet.all())
    started = timestamp(_STARTED)
    return reply(Status(running=running, pool_ready=found.fleet.pool.ready, version=_VERSION, started_at=started))


@router.post("/v1/server:restart", status_code=202, response_model=Ok)
async def restart_server(request: Request) -> Response:
    """Start again with the installed release and today's settings. Sandboxes keep running, and the port stays open."""
    context(request).restart()
    return reply(Ok(ok=True), 202)


@router.get("/v1/backup", response_class=Response, responses=documented(_ZSTD, "For `podbay restore`"))
async def back_up(request: Request) -> Response:
    """All that the server keeps, its token and the key to its secrets included."""
    return Streamed(backup.stream(context(request).fleet), _ZSTD)


@router.get("/v1/storage", response_model=storage.Usage)
async def storage_usage(request: Request) -> Response:
    """The bytes of disk that each kind of thing takes."""
    return reply(await storage.usage(context(request).fleet))


@router.post("/v1/storage:prune", response_model=storage.Usage)
async def prune_storage(request: Request) -> Response:
    """Free all that no sandbox, snapshot or current template needs."""
    await storage.prune(context(request).fleet)
    return await storage_usage(request)
