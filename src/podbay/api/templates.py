"""Routes for templates."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api import paging
from podbay.api.context import context, require_scope
from podbay.api.fields import Body, Time, timestamp
from podbay.api.responses import EVENT_STREAM, Streamed, documented, event, reply
from podbay.api.sandboxes import Resources
from podbay.api.scopes import Scope
from podbay.templates import catalog
from podbay.templates.origins import Origin

router = APIRouter(prefix="/v1/templates", tags=["templates"])


class Template(TypedDict):
    name: str
    description: str
    prepared: bool
    digest: str | None
    size_bytes: int | None
    created_at: Time | None
    updated_at: Time | None


class Preparing(Body):
    resources: Resources | None = None
    update: bool = False


def _view(template: catalog.Template) -> Template:
    built = timestamp(template.created_at) if template.created_at else None
    return Template(
        name=template.name,
        description=template.description,
        prepared=template.digest is not None,
        digest=template.digest,
        size_bytes=template.size_bytes,
        created_at=built,
        updated_at=built,
    )


@router.get("", response_model=paging.Page[Template])
async def list_templates(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    templates = {template.name: template for template in context(request).fleet.catalog.templates()}
    return reply(paging.by_name(limit, cursor, templates, _view))


@router.get("/{template}", response_model=Template)
async def get_template(request: Request, template: str) -> Response:
    return reply(_view(context(request).fleet.catalog.describe(template)))


@router.post(
    "/{template}:prepare", response_class=Response, responses=documented(EVENT_STREAM, "`progress`, then `ready`")
)
async def prepare_template(request: Request, template: str, body: Preparing | None = None) -> Response:
    """Do all that a first create would wait for. With `update`, first rebuild it and the kit from today's packages."""
    fleet, wanted = context(request).fleet, body or Preparing()
    shape = (wanted.resources or Resources()).shape()
    fleet.catalog.describe(template)
    if wanted.update:
        require_scope(request, Scope.ADMIN)
    fleet.capacity.require_possible(shape)

    async def prepare() -> Origin:
        if wanted.update:
            await fleet.catalog.update(template)
            await fleet.pool.empty()
        return await fleet.catalog.origin(template, shape)

    async def events() -> AsyncGenerator[bytes]:
        task, shown = asyncio.create_task(prepare()), dict[str, str]()
        try:
            yield b": preparing\n\n"
            while not (await asyncio.wait([task], timeout=0.1))[0]:
                if shown != fleet.catalog.jobs.progress:
                    yield event("progress", steps=(shown := dict(fleet.catalog.jobs.progress)))
        finally:
            task.cancel()
        fleet.pool.want(origin := task.result())
        choice = await fleet.catalog.runtime()
        yield event("ready", digest=origin.digest, runtime=choice.driver.name, runtime_reason=choice.reason)

    return Streamed(events(), EVENT_STREAM)
