"""The control plane's routes for templates and their tags. To E2B a snapshot is a kind of template."""

from __future__ import annotations

import uuid

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.context import tenant
from podbay.api.fields import timestamp
from podbay.api.responses import reply
from podbay.e2b import views
from podbay.e2b.messages import Message, Routes, body, no_content, query
from podbay.e2b.state import State
from podbay.errors import InvalidRequest
from podbay.machine.driver import Shape
from podbay.store.templates import BuildRecord, TagRecord
from podbay.templates import names
from podbay.templates.descriptions import Template

routes: Routes[State, Request] = Routes()


class _Assign(Message):
    target: str
    tags: list[str] = Field(min_length=1, max_length=100)


class _Unassign(Message):
    name: str
    tags: list[str] = Field(min_length=1, max_length=100)


class _Update(Message):
    public: bool = False


class _Filter(views.Paged):
    statuses: str = ""
    tags: str = ""


def _named(state: State, request: Request) -> Template:
    return state.context.fleet.catalog.describe(views.template(request.path_params["template"]), tenant(request))


def _builds(state: State, request: Request, template: Template) -> list[BuildRecord]:
    """A built-in template has one, of a kind."""
    if template.releases:
        return state.context.builder.ledger.builds(tenant=tenant(request), name=template.name)
    build_id, built = str(uuid.uuid5(uuid.NAMESPACE_OID, template.digest or template.name)), template.created_at
    status = "ready" if template.digest else "waiting"
    return [
        BuildRecord(build_id, "", template.name, [names.LATEST], {}, built or 0, status, template.digest, None, built)
    ]


def _tags(template: Template, builds: list[BuildRecord]) -> list[TagRecord]:
    latest = TagRecord("", template.name, names.LATEST, template.digest or "", builds[0].id, builds[0].created_at)
    return template.tags if template.releases else [latest]


def _size(shape: Shape) -> views.Json:
    sizes = {"cpuCount": shape.vcpu, "memoryMB": shape.memory_mib, "diskSizeMB": shape.disk_mib}
    return {**sizes, "envdVersion": views.ENVD_VERSION}


def _build(record: BuildRecord, tags: list[TagRecord]) -> views.Json:
    times = {"createdAt": timestamp(record.created_at), "updatedAt": timestamp(record.finished_at or record.created_at)}
    times |= {"finishedAt": timestamp(record.finished_at)} if record.finished_at else {}
    own = [views.their_tag(each.tag) for each in tags if each.build_id == record.id]
    return {
        "buildID": record.id,
        "status": views.build_status(record),
        "tags": own,
        **times,
        **_size(Shape(**record.size)),
    }


def _template(state: State, request: Request, template: Template) -> views.Json:
    builds = _builds(state, request, template)
    tags = _tags(template, builds)
    latest = next((each.build_id for each in tags if each.tag == names.LATEST), None)
    default = next((_build(each, tags) for each in builds if each.id == latest), None)
    return {
        "templateID": template.name,
        "buildID": latest or builds[0].id,
        "aliases": [template.name],
        "names": [template.name],
        "description": template.description,
        "public": False,
        "isDefault": not template.releases,
        "createdAt": timestamp(template.created_at or 0),
        "updatedAt": timestamp(template.updated_at or 0),
        "createdBy": None,
        "lastSpawnedAt": None,
        "spawnCount": 0,
        "buildCount": len(builds) if template.digest else 0,
        "buildStatus": "ready" if template.digest else "waiting",
        **_size(template.shape),
        **({"defaultBuild": default} if default else {}),
    }


@routes.on("POST /templates/tags")
async def assign(state: State, request: Request) -> Response:
    wanted, catalog = await body(request, _Assign), state.context.fleet.catalog
    if not (release := catalog.find(views.template(wanted.target), tenant(request))):
        raise InvalidRequest("a built-in template cannot be tagged")
    name, source, _ = names.parse(views.template(wanted.target))
    known = catalog.releases.ledger.tags(tenant=release.tenant, name=name, tag=source or names.LATEST)
    # A tag may be written with its template's name before it.
    tags = [each.removeprefix(f"{name}:") for each in wanted.tags]
    catalog.releases.tag(release, [*map(views.own_tag, tags)], build_id := (known[0] if known else release).build_id)
    await catalog.releases.ledger.database.sync()
    return reply({"buildID": build_id, "tags": tags}, 201)


@routes.on("DELETE /templates/tags")
async def unassign(state: State, request: Request) -> Response:
    wanted, releases = await body(request, _Unassign), state.context.fleet.catalog.releases
    releases.untag(tenant(request), wanted.name, [*map(views.own_tag, wanted.tags)])
    await releases.ledger.database.sync()
    return no_content()


@routes.on("GET /templates/aliases/(?P<template>.+)")
async def exists(state: State, request: Request) -> Response:
    fleet, name = state.context.fleet, views.template(request.path_params["template"])
    if not (fleet.catalog.knows(name, tenant(request)) or fleet.catalog.releases.of(tenant(request), name)):
        fleet.snapshots.get(tenant(request), name)
    return reply({"templateID": name.partition(":")[0], "public": False})


@routes.on("GET /templates/(?P<template>.+)/tags")
async def list_tags(state: State, request: Request) -> Response:
    tags = _tags(template := _named(state, request), _builds(state, request, template))
    return reply(
        [
            {"tag": views.their_tag(each.tag), "buildID": each.build_id, "createdAt": timestamp(each.created_at)}
            for each in tags
        ]
    )


@routes.on("GET /templates/(?P<template>.+)/builds")
async def list_builds(state: State, request: Request) -> Response:
    wanted, template = query(request, _Filter), _named(state, request)
    tags = _tags(template, builds := _builds(state, request, template))
    tagged = {each.build_id for each in tags if each.tag in map(views.own_tag, wanted.tags.split(","))}
    found = [
        each
        for each in builds
        if (not wanted.statuses or views.build_status(each) in wanted.statuses.split(","))
        and (not wanted.tags or each.id in tagged)
    ]
    return wanted.reply(found, lambda each: (each.created_at, each.id), lambda each: _build(each, tags))


@routes.on("GET (?P<paged>/v2)?/templates")
async def listing(state: State, request: Request) -> Response:
    found = state.context.fleet.catalog.templates(tenant(request))
    if not request.path_params["paged"]:
        return reply([_template(state, request, each) for each in found])
    return query(request, views.Paged).reply(
        found, lambda each: (each.created_at or 0, each.name), lambda each: _template(state, request, each)
    )


@routes.on("GET (?P<brief>/v2)?/templates/(?P<template>.+)")
async def describe(state: State, request: Request) -> Response:
    fields = _template(state, request, template := _named(state, request))
    if request.path_params["brief"]:
        return reply(fields)
    builds = _builds(state, request, template)
    return reply(fields | {"builds": [_build(each, _tags(template, builds)) for each in builds]})


@routes.on("PATCH (/v2)?/templates/(?P<template>.+)")
async def update(state: State, request: Request) -> Response:
    template = _named(state, request)
    if (await body(request, _Update)).public:
        raise InvalidRequest("a template cannot be shared with other tenants")
    return reply({"names": [template.name]})


@routes.on("DELETE /templates/(?P<template>.+)")
async def delete(state: State, request: Request) -> Response:
    fleet, owner, name = state.context.fleet, tenant(request), views.template(request.path_params["template"])
    if fleet.catalog.knows(name, owner) or fleet.catalog.releases.of(owner, name):
        await state.context.builder.remove(owner, name)
    else:
        fleet.remove_snapshot(fleet.snapshots.get(owner, name))
    return no_content()
