"""Routes about the server itself."""

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import context
from podbay.api.responses import Ok, ok, reply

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
