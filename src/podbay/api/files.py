"""Routes for a sandbox's files: JSON calls for small things, and streams for any size."""

import itertools
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from podbay.api.context import context, using
from podbay.api.fields import Base64, Body, GuestPath, Offset, Time, UserName, text_within, timestamp
from podbay.api.idempotency import Reply
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply, takes
from podbay.sandboxes import files
from podbay.sandboxes.files import Files

router = APIRouter(prefix="/v1/sandboxes/{sandbox}", tags=["files"])

_BYTES, _TAR = "application/octet-stream", "application/x-tar"


def _pair(text: str) -> str:
    if text.find("=") < 1:
        raise ValueError("must be KEY=VALUE")
    return text


class AsUser(Body):
    user: UserName | None = None


class OnPath(AsUser):
    path: GuestPath


class Listing(OnPath):
    depth: int = Field(1, ge=0, le=4096)


class Reading(OnPath):
    offset: Offset = 0
    length: Offset | None = None


class Watching(OnPath):
    recursive: bool = False


class Uploading(OnPath):
    append: bool = False
    parents: bool = True
    mode: int | None = Field(None, ge=0, le=0o7777)
    metadata: list[Annotated[str, text_within(2048), AfterValidator(_pair)]] | None = Field(
        None, max_length=64, description="KEY=VALUE; these replace the file's extended attributes under `user.`"
    )

    async def write(self, files: Files, source: AsyncIterable[bytes]) -> int:
        metadata = None if self.metadata is None else dict(pair.split("=", 1) for pair in self.metadata)
        written = await files.write(
            self.path, source, append=self.append, parents=self.parents, mode=self.mode, metadata=metadata
        )
        return written.size


class Writing(Uploading):
    data_base64: Base64


class BatchEntry(Body):
    path: GuestPath
    data_base64: Base64
    append: bool = False


class Batch(AsUser):
    entries: list[BatchEntry] = Field(max_length=10_000)
    parents: bool = True


class Making(OnPath):
    parents: bool = True


class Removing(OnPath):
    recursive: bool = False


class Renaming(AsUser):
    old_path: GuestPath
    new_path: GuestPath


class Entry(files.Entry):
    name: str
    modified_at: Time  # type: ignore[assignment]


class Described(TypedDict):
    entry: Entry


class Listed(TypedDict):
    entries: list[Entry]


class Written(TypedDict):
    bytes_written: int


class BatchWritten(TypedDict):
    files_written: int


def _view(entry: files.Entry) -> dict[str, object]:
    view = vars(entry) | {"name": posixpath.basename(entry.path), "modified_at": timestamp(entry.modified_at)}
    return view | {"resolved": entry.resolved and vars(entry.resolved)}


async def _whole(data: bytes) -> AsyncIterator[bytes]:
    yield data


async def _change(
    request: Request, sandbox: str, body: AsUser, work: Callable[[Files], Awaitable[Reply | None]]
) -> Response:
    async def change() -> Reply:
        with using(request, sandbox) as box:
            return await work(box.files(body.user)) or {"ok": True}

    return reply(await context(request).idempotency.once(request, body, change))


def _stream(
    request: Request, sandbox: str, body: AsUser, media_type: str, source: Callable[[Files], AsyncGenerator[bytes]]
) -> Response:
    async def chunks() -> AsyncGenerator[bytes]:
        with using(request, sandbox) as box:
            async with aclosing(source(box.files(body.user))) as opened:
                async for data in opened:
                    yield data

    return Streamed(chunks(), media_type)


@router.get("/files", response_class=Response, responses=documented(_BYTES, "The file"))
async def download_file(request: Request, sandbox: str, query: Annotated[Reading, Query()]) -> Response:
    return _stream(request, sandbox, query, _BYTES, lambda files: files.read(query.path, query.offset, query.length))


@router.put("/files", response_model=Written, openapi_extra=takes(_BYTES))
async def upload_file(request: Request, sandbox: str, query: Annotated[Uploading, Query()]) -> Response:
    with using(request, sandbox) as box:
        size = await query.write(box.files(query.user), request.stream())
    return reply(Written(bytes_written=size))


@router.get(
    "/archive", response_class=Response, responses=documented(_TAR, "The folder's contents. Not to be trusted.")
)
async def download_folder(request: Request, sandbox: str, query: Annotated[OnPath, Query()]) -> Response:
    return _stream(request, sandbox, query, _TAR, lambda files: files.pack(query.path))


@router.put("/archive", response_model=Ok, openapi_extra=takes(_TAR))
async def upload_folder(request: Request, sandbox: str, query: Annotated[OnPath, Query()]) -> Response:
    with using(request, sandbox) as box:
        await box.files(query.user).unpack(query.path, request.stream())
    return ok()


@router.get("/files:watch", response_class=Response, responses=documented(EVENT_STREAM, "`watching`, then changes"))
async def watch_files(request: Request, sandbox: str, query: Annotated[Watching, Query()]) -> Response:
    async def events(files: Files) -> AsyncGenerator[bytes]:
        numbers = itertools.count(1)
        async with aclosing(files.watch(query.path, recursive=query.recursive)) as changes:
            async for change in changes:
                yield event("file_event", seq=next(numbers), **vars(change)) if change else event("watching")

    return _stream(request, sandbox, query, EVENT_STREAM, events)


@router.post("/files:read", response_class=Response, responses=documented(_BYTES, "The file"))
async def read_file(request: Request, sandbox: str, body: Reading) -> Response:
    return await download_file(request, sandbox, body)


@router.post("/files:stat", response_model=Described)
async def stat_file(request: Request, sandbox: str, body: OnPath) -> Response:
    with using(request, sandbox) as box:
        return reply({"entry": _view(await box.files(body.user).stat(body.path))})


@router.post("/files:list", response_model=Listed)
async def list_files(request: Request, sandbox: str, body: Listing) -> Response:
    with using(request, sandbox) as box:
        return reply({"entries": [_view(entry) for entry in await box.files(body.user).list(body.path, body.depth)]})


@router.post("/files:write", response_model=Written)
async def write_file(request: Request, sandbox: str, body: Writing) -> Response:
    async def write(files: Files) -> Reply:
        return {"bytes_written": await body.write(files, _whole(body.data_base64))}

    return await _change(request, sandbox, body, write)


@router.post("/files:write_batch", response_model=BatchWritten)
async def write_files(request: Request, sandbox: str, body: Batch) -> Response:
    async def write(files: Files) -> Reply:
        for entry in body.entries:
            await files.write(entry.path, _whole(entry.data_base64), append=entry.append, parents=body.parents)
        return {"files_written": len(body.entries)}

    return await _change(request, sandbox, body, write)


@router.post("/files:mkdir", response_model=Ok)
async def make_folder(request: Request, sandbox: str, body: Making) -> Response:
    return await _change(request, sandbox, body, lambda files: files.make_folder(body.path, parents=body.parents))


@router.post("/files:remove", response_model=Ok)
async def remove_file(request: Request, sandbox: str, body: Removing) -> Response:
    return await _change(request, sandbox, body, lambda files: files.remove(body.path, recursive=body.recursive))


@router.post("/files:rename", response_model=Ok)
async def rename_file(request: Request, sandbox: str, body: Renaming) -> Response:
    return await _change(request, sandbox, body, lambda files: files.move(body.old_path, body.new_path))
