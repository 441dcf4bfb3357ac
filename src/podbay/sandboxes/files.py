"""The files of one sandbox. Paths are the guest's: the host only passes them on, and never unpacks what comes back."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field

from podbay import wire
from podbay.errors import InvalidRequest, OperationFailed
from podbay.machine.cell import printable
from podbay.machine.channel import Stream, outcome
from podbay.sandboxes.guest_data import parse

if TYPE_CHECKING:
    from podbay.sandboxes.sandbox import Sandbox

MAX_ENTRIES = 100_000
_MAX_LISTING = 64 * 1024 * 1024

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Entry(BaseModel):
    path: str
    file_type: Literal["file", "directory", "symlink", "other"]
    size_bytes: Count
    mode: Count
    modified_at: Annotated[float, Field(allow_inf_nan=False)]
    owner_uid: Count
    owner_gid: Count
    link_count: Count
    symlink_target: str | None


class Change(BaseModel):
    path: str
    kind: Literal["created", "modified", "removed", "renamed", "chmod", "unknown"]


class _Written(BaseModel):
    size: Count


class Files:
    """Each generator first yields an empty item, once the guest has accepted the request."""

    def __init__(self, sandbox: Sandbox, user: str | None) -> None:
        self._sandbox, self._user = sandbox, user

    @asynccontextmanager
    async def _open(self, op: str, path: str, **arguments: object) -> AsyncIterator[Stream]:
        with await (await self._sandbox.channel()).open(op, path=path, user=self._user, **arguments) as stream:
            yield stream
        await self._sandbox.durable()

    async def _change(self, op: str, path: str, **arguments: object) -> None:
        async with self._open(op, path, **arguments) as stream:
            await stream.note()

    async def read(self, path: str, offset: int = 0, length: int | None = None) -> AsyncGenerator[bytes]:
        async with self._open("read", path, offset=offset, length=length) as stream:
            await stream.note()
            yield b""
            async for data in stream.data():
                yield data

    async def write(
        self,
        path: str,
        source: AsyncIterable[bytes],
        *,
        append: bool = False,
        parents: bool = True,
        mode: int | None = None,
    ) -> int:
        async with self._open("write", path, append=append, parents=parents, mode=mode) as stream:
            await _send(stream, source)
            return parse(_Written, await stream.note()).size

    async def stat(self, path: str) -> Entry:
        async with self._open("stat", path) as stream:
            return parse(Entry, await stream.note())

    async def list(self, path: str, depth: int) -> list[Entry]:
        entries: list[Entry] = []
        size = 0
        async with self._open("list", path, depth=depth) as stream:
            async for data in stream.data():
                entries += [parse(Entry, wire.from_note(line)) for line in data.splitlines()]
                if len(entries) > MAX_ENTRIES or (size := size + len(data)) > _MAX_LISTING:
                    raise InvalidRequest(f"a listing holds at most {MAX_ENTRIES} entries and 64 MiB", field="depth")
        return entries

    async def make_folder(self, path: str, *, parents: bool) -> None:
        await self._change("mkdir", path, parents=parents)

    async def move(self, path: str, target: str) -> None:
        await self._change("move", path, target=target)

    async def remove(self, path: str, *, recursive: bool) -> None:
        await self._change("remove", path, recursive=recursive)

    async def watch(self, path: str, *, recursive: bool) -> AsyncGenerator[Change | None]:
        async with self._open("watch", path, recursive=recursive) as stream:
            await stream.note()
            yield None
            while (frame := await stream.receive()).kind != wire.END:
                yield parse(Change, outcome(frame))
            outcome(frame)

    async def pack(self, path: str) -> AsyncGenerator[bytes]:
        """A folder's contents as a tar archive."""
        async with self._open("pack", path) as stream:
            await stream.note()
            yield b""
            async for data in _tar_output(stream):
                yield data

    async def unpack(self, path: str, archive: AsyncIterable[bytes]) -> None:
        async with self._open("unpack", path) as stream:
            await stream.note()
            await _send(stream, archive)
            async for _ in _tar_output(stream):
                pass


async def _send(stream: Stream, source: AsyncIterable[bytes]) -> None:
    async for data in source:
        await stream.send_data(data)
        if stream.finished:
            return
    await stream.send(wire.END)


async def _tar_output(stream: Stream) -> AsyncIterator[bytes]:
    complaints = b""
    while (frame := await stream.receive()).kind != wire.END:
        if frame.kind == wire.ERRORS:
            complaints = (complaints + frame.payload)[:1000]
        else:
            yield frame.payload
    if outcome(frame).get("code") != 0:
        raise OperationFailed(printable(complaints) or "tar failed in the sandbox")
