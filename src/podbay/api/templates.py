"""Routes for templates."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from podbay.api import paging
from podbay.api.context import context, require_scope, tenant
from podbay.api.fields import Body, Time, timestamp
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply
from podbay.api.sandboxes import Resources
from podbay.api.scopes import Scope
from podbay.errors import InvalidRequest
from podbay.templates import descriptions, names
from podbay.templates.origins import Origin

router = APIRouter(prefix="/v1/templates", tags=["templates"])


class Template(TypedDict):
    name: str
    description: str
    built_in: bool
    prepared: bool
    digest: str | None
    size_bytes: int | None
    resources: dict[str, int]
    tags: dict[str, str]
    releases: list[str]
    created_at: Time | None
    updated_at: Time | None


class Preparing(Body):
    resources: Resources | None = None
    update: bool = False


class Tagging(Body):
    tags: list[str] = Field(min_length=1, max_length=100)


def _view(template: descriptions.Template) -> Template:
    latest = {names.LATEST: template.digest} if template.digest and not template.releases else {}
    return Template(
        name=template.name,
        description=template.description,
        built_in=not template.releases,
        prepared=template.digest is not None,
        digest=template.digest,
        size_bytes=template.size_bytes,
        resources=vars(template.shape),
        tags=latest | {each.tag: each.digest for each in template.tags},
        releases=[*latest.values(), *(each.digest for each in template.releases)],
        created_at=timestamp(template.created_at) if template.created_at else None,
        updated_at=timestamp(template.updated_at) if template.updated_at else None,
    )


@router.get("", response_model=paging.Page[Template])
async def list_templates(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    templates = {template.name: template for template in context(request).fleet.catalog.templates(tenant(request))}
    return reply(paging.by_name(limit, cursor, templates, _view))


@router.get("/{template:path}", response_model=Template)
async def get_template(request: Request, template: str) -> Response:
    return reply(_view(context(request).fleet.catalog.describe(template, tenant(request))))


@router.delete("/{template:path}", response_model=Ok)
async def delete_template(request: Request, template: str) -> Response:
    """`NAME` is the whole template, `NAME:TAG` one tag, and `NAME@DIGEST` one release. Its sandboxes carry on."""
    await context(request).builder.remove(tenant(request), template)
    return ok()


@router.post("/{template:path}:tag", response_model=Template)
async def tag_template(request: Request, template: str, body: Tagging) -> Response:
    """Move tags to the release that the path names."""
    catalog = context(request).fleet.catalog
    if not (release := catalog.find(template, tenant(request))):
        raise InvalidRequest("a built-in template cannot be tagged", field="template")
    catalog.releases.tag(release, body.tags)
    await catalog.releases.ledger.database.sync()
    return await get_template(request, template)


@router.post(
    "/{template:path}:prepare", response_class=Response, responses=documented(EVENT_STREAM, "`progress`, then `ready`")
)
async def prepare_template(request: Request, template: str, body: Preparing | None = None) -> Response:
    """Do all that a first create would wait for. With `update`, first rebuild it and the kit from today's packages."""
    fleet, wanted = context(request).fleet, body or Preparing()
    shape = (wanted.resources or Resources()).shape(fleet.catalog.describe(template, tenant(request)).shape)
    if wanted.update:
        require_scope(request, Scope.ADMIN)
    fleet.capacity.require_possible(shape)

    async def prepare() -> Origin:
        if wanted.update:
            await fleet.catalog.update(template)
            await fleet.pool.empty()
        return await fleet.catalog.origin(template, shape, tenant(request))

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
