"""The routes behind `Template.build`."""

from __future__ import annotations

import re
import time
from typing import Literal
from urllib.parse import urlencode

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.context import charge, tenant
from podbay.api.fields import timestamp
from podbay.api.responses import reply
from podbay.builder import oci, uploads
from podbay.builder.jobs import Wishes
from podbay.builder.logs import Line
from podbay.e2b import views
from podbay.e2b.messages import Message, Routes, body, query
from podbay.e2b.state import State
from podbay.e2b.steps import Trigger, recipe
from podbay.errors import InvalidRequest, NotFound, Unauthorized
from podbay.gateway import Policy
from podbay.machine.driver import Shape
from podbay.sandboxes.network import Access
from podbay.store.templates import BuildRecord

routes: Routes[State, Request] = Routes()

UPLOADS = "/template-files"
_UPLOAD_SECONDS = 3600


class _Request(Message):
    name: str | None = None
    alias: str | None = None
    tags: list[str] = Field([], max_length=100)
    cpu_count: int | None = Field(None, ge=1, le=32)
    memory_mb: int | None = Field(None, ge=256, le=65536, alias="memoryMB")
    min_free_disk_mb: int = Field(0, ge=0, le=1024 * 1024 - 1024)


class _Link(Message):
    tenant: str
    key: str
    expires: int
    signature: str


class _Cursor(Message):
    cursor: int | None = None
    limit: int = Field(100, ge=0)
    direction: Literal["forward", "backward"] = "forward"


class _Page(Message):
    logs_offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=0)


@routes.on("POST /v3/templates")
async def request_build(state: State, request: Request) -> Response:
    wanted, builder = await body(request, _Request), state.context.builder
    disk = wanted.min_free_disk_mb + 1024  # the file system takes some for itself
    size = {"vcpu": wanted.cpu_count, "memory_mib": wanted.memory_mb, "disk_mib": disk if disk > Shape.disk_mib else 0}
    name = re.sub(":default$", ":latest", wanted.name or wanted.alias or "")
    record = builder.draft(
        tenant(request), name, [*map(views.own_tag, wanted.tags)], {k: v for k, v in size.items() if v}
    )
    builder.ledger.write([record])
    names = {"names": [record.name], "aliases": [record.name], "tags": [*map(views.their_tag, record.tags)]}
    return reply({"templateID": record.name, "buildID": record.id, "public": False, **names}, 202)


@routes.on("GET /templates/(?P<template>.+)/files/{hash}")
async def link_for_upload(state: State, request: Request) -> Response:
    """Clients send no key with the upload itself, so its URL is signed."""
    owner, key, expires = tenant(request), f"e2b-{request.path_params['hash']}", int(time.time()) + _UPLOAD_SECONDS
    signature = state.context.tokens.derive(UPLOADS, f"{owner}/{key}/{expires}")
    secure = request.headers.get("x-forwarded-proto") == "https"
    link = urlencode({"tenant": owner, "key": key, "expires": expires, "signature": signature})
    url = request.url.replace(scheme="https" if secure else request.url.scheme, path=UPLOADS, query=link)
    return reply({"present": bool(state.context.builder.cache.get(owner, uploads.key(key))), "url": str(url)}, 201)


async def upload(state: State, request: Request) -> Response:
    link, builder = query(request, _Link), state.context.builder
    signed = state.context.tokens.opens(UPLOADS, f"{link.tenant}/{link.key}/{link.expires}", link.signature.encode())
    if request.method != "PUT" or not signed or link.expires < time.time():
        raise Unauthorized("the link for this upload is not valid, or has expired")
    charge(request, link.tenant)
    await uploads.receive(builder.fleet, builder.cache, link.tenant, request.stream(), link.key)
    return Response()


def _named(state: State, request: Request) -> BuildRecord:
    record = state.context.builder.get(tenant(request), request.path_params["build"])
    if record.name != request.path_params["template"]:
        raise NotFound(f"{record.id} is a build of another template")
    return record


@routes.on("POST /v2/templates/(?P<template>.+)/builds/{build}")
async def trigger(state: State, request: Request) -> Response:
    wanted, record, logins = await body(request, Trigger), _named(state, request), {}
    if bool(wanted.from_image) == bool(wanted.from_template):
        raise InvalidRequest("give one of fromImage and fromTemplate")
    if (registry := wanted.from_image_registry) and wanted.from_image:
        if registry.type == "aws":
            raise InvalidRequest("AWS keys are not supported; log in as AWS, with `aws ecr get-login-password`")
        login = ("_json_key", registry.service_account_json) if registry.type == "gcp" else None
        logins[oci.parse_name(wanted.from_image).host] = login or (registry.username, registry.password)
    wishes = Wishes(Access(Policy(public=True)), logins, use_cache=not wanted.force)
    state.context.builder.start(record, wishes, lambda job: recipe(job, wanted))
    return Response(status_code=202)


def _entry(line: Line) -> views.Json:
    return {"timestamp": timestamp(line.time), "message": line.text, "level": "info", "step": line.step}


@routes.on("GET /templates/(?P<template>.+)/builds/{build}/status")
async def status(state: State, request: Request) -> Response:
    record, page = _named(state, request), query(request, _Page)
    lines = state.context.builder.log_of(record).lines[page.logs_offset :][: page.limit]
    fields = {"templateID": record.name, "buildID": record.id, "status": views.build_status(record)}
    reason = {}
    if failure := record.failure:
        message = f"{failure['message']}\n{failure.get('output', '')}".rstrip()
        reason = {"reason": {"message": message, "step": failure.get("step") or "base"}}
    return reply({**fields, **reason, "logs": [line.text for line in lines], "logEntries": [*map(_entry, lines)]})


@routes.on("GET /templates/(?P<template>.+)/builds/{build}/logs")
async def logs(state: State, request: Request) -> Response:
    wanted, lines = query(request, _Cursor), state.context.builder.log_of(_named(state, request)).lines
    if wanted.direction == "backward":
        lines = [line for line in reversed(lines) if wanted.cursor is None or line.time * 1000 <= wanted.cursor]
    else:
        lines = [line for line in lines if line.time * 1000 >= (wanted.cursor or 0)]
    return reply({"logs": [*map(_entry, lines[: wanted.limit])]})
