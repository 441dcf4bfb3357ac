"""Routes for volumes and their files. Those for files take and give what a sandbox's do."""

import re
import stat
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from podbay.api import files, paging
from podbay.api.context import context, tenant
from podbay.api.fields import Body, GuestPath, Time, timestamp
from podbay.api.idempotency import Reply
from podbay.api.responses import Ok, Streamed, documented, ok, reply, takes
from podbay.errors import InvalidRequest
from podbay.store.volumes import VolumeRecord
from podbay.volumes.files import Entry, Files
from podbay.volumes.paths import Owner
from podbay.volumes.registry import DEFAULT_SIZE_MIB

router = APIRouter(prefix="/v1/volumes", tags=["volumes"])

_BYTES, _TAR = "application/octet-stream", "application/x-tar"


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII) or name.startswith("vol_"):
        raise ValueError("must be 1 to 128 letters, digits, `_`, `.` and `-`, and not start with `.`, `-` or vol_")
    return name


Name = Annotated[str, AfterValidator(_name)]
Size = Annotated[int, Field(ge=1, le=1024 * 1024)]


class CreateVolume(Body):
    name: Name
    size_mib: Size = DEFAULT_SIZE_MIB


class ResizeVolume(Body):
    size_mib: Size


class Linking(files.OnPath):
    target: GuestPath


class Volume(TypedDict):
    id: str
    name: str
    size_mib: int
    used_bytes: int
    sandboxes: list[str]
    created_at: Time


def _view(request: Request, record: VolumeRecord) -> Volume:
    return Volume(
        id=record.id,
        name=record.name,
        size_mib=record.size_mib,
        used_bytes=record.used_bytes,
        sandboxes=context(request).fleet.mounting(record),
        created_at=timestamp(record.created_at),
    )


def _find(request: Request, volume: str) -> VolumeRecord:
    return context(request).fleet.volumes.get(tenant(request), volume)


@router.post("", status_code=201, response_model=Volume)
async def create_volume(request: Request, body: CreateVolume) -> Response:
    async def create() -> Reply:
        return {
            **_view(request, await context(request).fleet.volumes.create(tenant(request), body.name, body.size_mib))
        }

    return reply(await context(request).idempotency.once(request, body, create), 201)


@router.get("", response_model=paging.Page[Volume])
async def list_volumes(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    named = {record.name: record for record in context(request).fleet.volumes.listing(tenant(request))}
    return reply(paging.by_name(limit, cursor, named, lambda record: _view(request, record)))


@router.get("/{volume}", response_model=Volume)
async def get_volume(request: Request, volume: str) -> Response:
    return reply(_view(request, _find(request, volume)))


@router.patch("/{volume}", response_model=Volume)
async def resize_volume(request: Request, volume: str, body: ResizeVolume) -> Response:
    await context(request).fleet.volumes.resize(record := _find(request, volume), body.size_mib)
    return reply(_view(request, record))


@router.delete("/{volume}", response_model=Ok)
async def delete_volume(request: Request, volume: str) -> Response:
    """Refused while any sandbox has it, awake or not."""
    await context(request).fleet.delete_volume(_find(request, volume))
    return ok()


@contextmanager
def _files(request: Request, volume: str, body: files.AsUser) -> Iterator[Files]:
    if not (ids := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", body.user or "0", re.ASCII)):
        raise InvalidRequest("a volume knows its users by number: give UID or UID:GID", field="user")
    with context(request).fleet.volumes.use(tenant(request), volume) as opened:
        yield Files(opened, Owner(int(ids[1]), int(ids[2] or ids[1])))


def _entry(entry: Entry) -> dict[str, object]:
    node = entry.node
    return {
        "path": entry.path,
        "name": entry.name,
        "file_type": entry.kind or "other",
        "size_bytes": node.size,
        "mode": stat.S_IMODE(node.mode),
        "modified_at": timestamp(node.mtime / 1e9),
        "owner_uid": node.uid,
        "owner_gid": node.gid,
        "symlink_target": entry.target,
        "link_count": node.links,
        "owner": str(node.uid),
        "group": str(node.gid),
        "metadata": {},
        "resolved": None,
    }


def _stream(
    request: Request, volume: str, body: files.AsUser, media_type: str, source: Callable[[Files], AsyncGenerator[bytes]]
) -> Response:
    async def chunks() -> AsyncGenerator[bytes]:
        with _files(request, volume, body) as opened:
            async with aclosing(source(opened)) as pieces:
                async for data in pieces:
                    yield data

    return Streamed(chunks(), media_type)


async def _change(
    request: Request, volume: str, body: files.AsUser, work: Callable[[Files], Awaitable[object]]
) -> Response:
    async def change() -> Reply:
        with _files(request, volume, body) as opened:
            await work(opened)
        return {"ok": True}

    return reply(await context(request).idempotency.once(request, body, change))


@router.get("/{volume}/files", response_class=Response, responses=documented(_BYTES, "The file"))
async def download_volume_file(request: Request, volume: str, query: Annotated[files.Reading, Query()]) -> Response:
    return _stream(request, volume, query, _BYTES, lambda each: each.read(query.path, query.offset, query.length))


@router.put("/{volume}/files", response_model=files.Described, openapi_extra=takes(_BYTES))
async def upload_volume_file(request: Request, volume: str, query: Annotated[files.Uploading, Query()]) -> Response:
    if query.metadata:
        raise InvalidRequest("a volume keeps no extended attributes", field="metadata")
    with _files(request, volume, query) as opened:
        options = query.model_dump(include={"mode", "parents", "append"})
        return reply({"entry": _entry(await opened.write(query.path, request.stream(), **options))})


@router.get("/{volume}/archive", response_class=Response, responses=documented(_TAR, "Not to be trusted."))
async def download_volume_folder(request: Request, volume: str, query: Annotated[files.OnPath, Query()]) -> Response:
    return _stream(request, volume, query, _TAR, lambda each: each.pack(query.path))


@router.post("/{volume}/files:stat", response_model=files.Described)
async def stat_volume_file(request: Request, volume: str, body: files.OnPath) -> Response:
    with _files(request, volume, body) as opened:
        return reply({"entry": _entry(await opened.stat(body.path))})


@router.post("/{volume}/files:list", response_model=files.Listed)
async def list_volume_files(request: Request, volume: str, body: files.Listing) -> Response:
    with _files(request, volume, body) as opened:
        return reply({"entries": [*map(_entry, await opened.list(body.path, body.depth))]})


@router.post("/{volume}/files:mkdir", response_model=Ok)
async def make_volume_folder(request: Request, volume: str, body: files.Making) -> Response:
    return await _change(request, volume, body, lambda each: each.make_folder(body.path, parents=body.parents))


@router.post("/{volume}/files:symlink", response_model=Ok)
async def link_volume_file(request: Request, volume: str, body: Linking) -> Response:
    return await _change(request, volume, body, lambda each: each.symlink(body.path, body.target))


@router.post("/{volume}/files:remove", response_model=Ok)
async def remove_volume_file(request: Request, volume: str, body: files.Removing) -> Response:
    return await _change(request, volume, body, lambda each: each.remove(body.path, recursive=body.recursive))


@router.post("/{volume}/files:rename", response_model=Ok)
async def rename_volume_file(request: Request, volume: str, body: files.Renaming) -> Response:
    return await _change(request, volume, body, lambda each: each.move(body.old_path, body.new_path))
