"""E2B's volumes: the control plane's routes, and those for content, which take a token for the one volume."""

from __future__ import annotations

import stat
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.context import caller, sign_in, tenant
from podbay.api.fields import GuestPath, timestamp
from podbay.api.responses import Streamed, reply
from podbay.api.tokens import bearer
from podbay.api.volumes import Name
from podbay.e2b.messages import Message, Routes, body, no_content, query
from podbay.e2b.state import State
from podbay.e2b.views import Json
from podbay.errors import Unauthorized
from podbay.store.volumes import VolumeRecord
from podbay.volumes.files import Entry, Files
from podbay.volumes.paths import Owner

routes: Routes[State, Request] = Routes()
_content: Routes[State, Request] = Routes()

# As upstream has it: what the API makes belongs to the sandboxes' default user, and is open to all.
_OWNER = Owner(1000, 1000, 0o666, 0o777)
Id = Annotated[int, Field(ge=0, lt=2**32 - 1)]


class _New(Message):
    name: Name


class _Metadata(Message):
    uid: Id | None = None
    gid: Id | None = None
    mode: int | None = Field(None, ge=0, le=0o7777)


class _Place(_Metadata):
    path: GuestPath
    force: bool = False
    depth: int = Field(1, ge=0, le=4096)


def _view(record: VolumeRecord) -> Json:
    return {"volumeID": record.id, "name": record.name}


def _with_token(state: State, request: Request, record: VolumeRecord) -> Json:
    """A volume may outlive anybody's right to it, so the token names the key that asked, and lapses with that."""
    key_id = caller(request).id
    return _view(record) | {"token": f"{key_id}.{state.context.tokens.derive(f'volume {key_id}', record.id)}"}


def _named(state: State, request: Request) -> VolumeRecord:
    return state.context.fleet.volumes.get(tenant(request), request.path_params["volume"])


@routes.on("POST /volumes")
async def create(state: State, request: Request) -> Response:
    record = await state.context.fleet.volumes.create(tenant(request), (await body(request, _New)).name)
    return reply(_with_token(state, request, record), 201)


@routes.on("GET /volumes")
async def listing(state: State, request: Request) -> Response:
    return reply([*map(_view, state.context.fleet.volumes.listing(tenant(request)))])


@routes.on("GET /volumes/{volume}")
async def describe(state: State, request: Request) -> Response:
    return reply(_with_token(state, request, _named(state, request)))


@routes.on("DELETE /volumes/{volume}")
async def delete(state: State, request: Request) -> Response:
    await state.context.fleet.delete_volume(_named(state, request))
    return no_content()


async def serve_content(state: State, request: Request) -> Response:
    handler = _content.find(request)
    key_id, _, signature = bearer(request.headers.get("authorization", "")).rpartition(".")
    if not state.context.tokens.opens(f"volume {key_id}", request.path_params["volume"], signature.encode()):
        raise Unauthorized("send the volume's token as `Authorization: Bearer`")
    sign_in(request, state.context.keyring.by_id(key_id))
    return await handler(state, request)


@contextmanager
def _opened(state: State, request: Request) -> Iterator[tuple[Files, _Place]]:
    place = query(request, _Place)
    owner = _OWNER._replace(**place.model_dump(include={"uid", "gid"}, exclude_none=True))
    with state.context.fleet.volumes.use(tenant(request), request.path_params["volume"]) as volume:
        yield Files(volume, owner), place


def _stat(entry: Entry) -> Json:
    node = entry.node
    fields: Json = {"name": entry.name, "type": entry.kind or "unknown", "path": entry.path, "size": node.size}
    fields |= {"mode": stat.S_IMODE(node.mode), "uid": node.uid, "gid": node.gid}
    fields |= {name: timestamp(getattr(node, name) / 1e9) for name in ("atime", "mtime", "ctime")}
    return fields | ({"target": entry.target} if entry.target else {})


@_content.on("GET /volumecontent/{volume}/file")
async def read_file(state: State, request: Request) -> Response:
    async def chunks() -> AsyncGenerator[bytes]:
        with _opened(state, request) as (files, place):
            async with aclosing(files.read(place.path)) as pieces:
                async for data in pieces:
                    yield data

    return Streamed(chunks(), "application/octet-stream")


@_content.on("PUT /volumecontent/{volume}/file")
async def write_file(state: State, request: Request) -> Response:
    with _opened(state, request) as (files, place):
        mode = _OWNER.file_mode if place.mode is None else place.mode
        entry = await files.write(place.path, request.stream(), mode=mode, parents=place.force, replace=place.force)
    return reply(_stat(entry), 201)


@_content.on("GET /volumecontent/{volume}/dir")
async def list_folder(state: State, request: Request) -> Response:
    with _opened(state, request) as (files, place):
        return reply([*map(_stat, await files.list(place.path, place.depth))])


@_content.on("POST /volumecontent/{volume}/dir")
async def make_folder(state: State, request: Request) -> Response:
    with _opened(state, request) as (files, place):
        return reply(_stat(await files.make_folder(place.path, parents=place.force, mode=place.mode)), 201)


@_content.on("GET /volumecontent/{volume}/path")
async def describe_path(state: State, request: Request) -> Response:
    with _opened(state, request) as (files, place):
        return reply(_stat(await files.stat(place.path)))


@_content.on("PATCH /volumecontent/{volume}/path")
async def update_path(state: State, request: Request) -> Response:
    changes = (await body(request, _Metadata)).model_dump(exclude_none=True)
    with _opened(state, request) as (files, place):
        return reply(_stat(await files.update(place.path, **changes)))


@_content.on("DELETE /volumecontent/{volume}/path")
async def remove_path(state: State, request: Request) -> Response:
    with _opened(state, request) as (files, place):
        await files.remove(place.path)
    return no_content()
