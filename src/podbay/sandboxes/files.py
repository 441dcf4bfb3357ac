"""The files of one sandbox. Paths are the guest's: the host only passes them on, and never unpacks what comes back."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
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


class Node(BaseModel):
    path: str
    file_type: Literal["file", "directory", "symlink", "other"]
    mode: Annotated[int, Field(ge=0, le=0o7777)]


class Entry(Node):
    size_bytes: Count
    modified_at: Annotated[float, Field(allow_inf_nan=False)]
    owner_uid: Count
    owner_gid: Count
    owner: str
    group: str
    link_count: Count
    symlink_target: str | None
    resolved: Node | None
    """Where a symbolic link ends up, if anywhere."""
    metadata: dict[str, str]
    """Its extended attributes in the `user` namespace."""


class Change(BaseModel):
    path: str
    kind: Literal["created", "modified", "removed", "renamed", "chmod", "unknown"]


class Written(BaseModel):
    path: str
    size: Count


class Watch:
    """Changes wait in the guest until they are asked for. Close it when done."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._asking = asyncio.Lock()
        self._unanswered = 0

    async def next(self) -> Change | None:
        """Wait for a change. None comes at the end, when what was watched has gone."""
        if self._stream.finished and not self._stream.inbox.messages:
            return None
        try:
            change = await self._stream.note()
            return parse(Change, change) if change else None
        except wire.Violation:
            with self._stream:  # leaving it this way ends the sandbox
                raise

    async def so_far(self) -> list[Change]:
        """All the changes that were made before this call, and have not been returned yet."""
        changes: list[Change] = []
        size = 0
        async with self._asking:
            await self._stream.send(wire.NOTE, b"{}")
            self._unanswered += 1
            while self._unanswered and size < _MAX_LISTING and len(changes) < MAX_ENTRIES:
                if change := await self.next():
                    changes.append(change)
                    size += len(change.path)
                else:
                    self._unanswered -= 1
        return changes

    def close(self) -> None:
        self._stream.close()


class Files:
    """Each generator first yields an empty item, once the guest has accepted the request."""

    def __init__(self, sandbox: Sandbox, user: str | None, *, privileged: bool = False) -> None:
        """If `privileged`, the user gives paths their home and files their owner, but acts with root's rights."""
        self._sandbox, self._actor = sandbox, {"user": user, "privileged": privileged}

    async def _request(self, op: str, path: str, **arguments: object) -> Stream:
        return await (await self._sandbox.channel()).open(op, path=path, **self._actor, **arguments)

    @asynccontextmanager
    async def _open(self, op: str, path: str, **arguments: object) -> AsyncIterator[Stream]:
        with await self._request(op, path, **arguments) as stream:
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
        metadata: Mapping[str, str] | None = None,
    ) -> Written:
        """With no `metadata`, a file that exists keeps its own."""
        async with self._open("write", path, append=append, parents=parents, mode=mode, metadata=metadata) as stream:
            await _send(stream, source)
            return parse(Written, await stream.note())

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
        with closing(await self.open_watch(path, recursive=recursive)) as watch:
            yield None
            while change := await watch.next():
                yield change

    async def open_watch(self, path: str, *, recursive: bool) -> Watch:
        stream = await self._request("watch", path, recursive=recursive)
        with ExitStack() as failing:
            await failing.enter_context(stream).note()
            failing.pop_all()
        return Watch(stream)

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
        # Short of a full disk or a kill, it is the archive or the folder that is at fault.
        kind = InvalidRequest if complaints and b"No space left" not in complaints else OperationFailed
        raise kind(printable(complaints) or "tar failed in the sandbox")
