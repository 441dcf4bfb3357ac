"""Routes about the server itself."""

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import context
from podbay.api.responses import Ok, ok, reply
from podbay.sandboxes import storage

router = APIRouter(tags=["server"])


class Status(TypedDict):
    running: int
    pool_ready: int


@router.get("/healthz", response_model=Ok, openapi_extra={"security": []})
async def health() -> Response:
    return ok()


@router.get("/v1/status", response_model=Status)
async def status(request: Request) -> Response:
    fleet = context(request).fleet
    return reply(Status(running=fleet.running, pool_ready=fleet.pool.ready))


@router.get("/v1/storage", response_model=storage.Usage)
async def storage_usage(request: Request) -> Response:
    """The bytes of disk that each kind of thing takes."""
    return reply(await storage.usage(context(request).fleet))


@router.post("/v1/storage:prune", response_model=storage.Usage)
async def prune_storage(request: Request) -> Response:
    """Free all that no sandbox, snapshot or current template needs."""
    await storage.prune(context(request).fleet)
    return await storage_usage(request)
