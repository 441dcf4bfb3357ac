"""A sandbox's files. A relative path starts at the user's home, and the user is root unless another is given."""

from __future__ import annotations

import builtins
import os
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Self

from podbay.client.api import Api, Events, present
from podbay.client.models import Change, Entry, build
from podbay.client.transport import Body, Reply
from podbay.errors import InvalidRequest, NotFound, OperationFailed, PodbayError, ServiceUnavailable

LocalPath = str | os.PathLike[str]
_PIECE = 1024 * 1024


class AsyncWatch:
    """Changes to files, from the moment that it was made. Iterate it, and close it when done."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if event := await self._events.next():
            return build(Change, event.fields)
        raise StopAsyncIteration

    def close(self) -> None:
        self._events.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class AsyncFiles:
    def __init__(self, api: Api, sandbox_path: str) -> None:
        self._api, self._path = api, sandbox_path

    async def write(
        self,
        path: str,
        data: str | bytes | Iterable[bytes],
        *,
        append: bool = False,
        mode: int | None = None,
        metadata: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> None:
        """Write a file, making its parent folders. If this fails, an old file that was to be replaced stays whole."""
        data = data.encode() if isinstance(data, str) else data
        body: Body = bytes(data) if isinstance(data, bytes | bytearray | memoryview) else iter(data)
        if isinstance(body, bytes) and len(whole := body) > _PIECE:
            body = (whole[start : start + _PIECE] for start in range(0, len(whole), _PIECE))
        pairs = [f"{key}={value}" for key, value in (metadata or {}).items()]
        query = {"path": path, "append": append or None, "mode": mode, "user": user, "metadata": pairs}
        await self._api.call("PUT", f"{self._path}/files", query=query, body=body)

    async def stream(
        self, path: str, *, offset: int = 0, length: int | None = None, user: str | None = None
    ) -> AsyncGenerator[bytes]:
        """A file's bytes, piece by piece."""
        async with self._download("files", path, offset=offset or None, length=length, user=user) as reply:
            while data := await reply.read():
                yield data

    async def read_bytes(
        self, path: str, *, offset: int = 0, length: int | None = None, user: str | None = None
    ) -> bytes:
        return b"".join([data async for data in self.stream(path, offset=offset, length=length, user=user)])

    async def read_text(self, path: str, *, encoding: str = "utf-8", user: str | None = None) -> str:
        try:
            return (await self.read_bytes(path, user=user)).decode(encoding)
        except UnicodeDecodeError as error:
            raise InvalidRequest(f"{path} is not {encoding} text ({error.reason}); use read_bytes") from None

    async def stat(self, path: str, *, user: str | None = None) -> Entry:
        return build(
            Entry, (await self._api.call("POST", f"{self._path}/files:stat", present(path=path, user=user)))["entry"]
        )

    async def exists(self, path: str, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except NotFound as error:
            if error.details.get("resource") != "path":
                raise
            return False
        return True

    async def list(self, path: str = "~", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        found = await self._api.call("POST", f"{self._path}/files:list", present(path=path, depth=depth, user=user))
        return [build(Entry, entry) for entry in found["entries"]]

    async def mkdir(self, path: str, *, user: str | None = None) -> None:
        await self._api.call("POST", f"{self._path}/files:mkdir", present(path=path, user=user))

    async def move(self, path: str, target: str, *, user: str | None = None) -> None:
        await self._api.call("POST", f"{self._path}/files:rename", present(old_path=path, new_path=target, user=user))

    async def remove(self, path: str, *, recursive: bool = True, user: str | None = None) -> None:
        await self._api.call("POST", f"{self._path}/files:remove", present(path=path, recursive=recursive, user=user))

    async def watch(self, path: str, *, recursive: bool = False, user: str | None = None) -> AsyncWatch:
        events = await self._api.events("GET", f"{self._path}/files:watch", path=path, recursive=recursive, user=user)
        await events.expect()
        return AsyncWatch(events)

    async def upload(self, source: LocalPath, target: str, *, user: str | None = None) -> None:
        """Copy a folder's contents into the folder `target`, or a file to `target` (or into it, if it is a folder)."""
        from pathlib import Path

        from podbay.client import archive

        with local_errors():
            if (source := Path(source)).is_dir():
                query = {"path": target, "user": user}
                await self._api.call("PUT", f"{self._path}/archive", query=query, body=archive.pack(source))
                return
            mode = source.stat().st_mode & 0o777
            if target.endswith("/") or await self._is_folder(target, user):
                target = posixpath.join(target, source.name)
            await self.write(target, archive.pieces(source), mode=mode, user=user)

    async def download(self, source: str, target: LocalPath, *, user: str | None = None) -> builtins.list[str]:
        """The reverse of `upload`. Returns the names left out: devices, and links that lead out of the folder."""
        from pathlib import Path

        from podbay.client import archive

        def save(pull: Callable[[], bytes]) -> None:
            path = Path(target)
            if path.is_dir() or os.fspath(target).endswith(("/", os.sep)):
                path /= posixpath.basename(source)
            archive.deliver(pull, path, mode)

        with local_errors():
            if await self._is_folder(source, user):
                async with self._download("archive", source, user=user) as reply:
                    return await self._api.transport.consume(
                        reply, lambda pull: archive.unpack(archive.as_file(pull), Path(target))
                    )
            entry = await self.stat(source, user=user)
            mode = (entry.mode & 0o755 | 0o600) if entry.file_type == "file" else 0o666
            async with self._download("files", source, user=user) as reply:
                await self._api.transport.consume(reply, save)
        return []

    async def _is_folder(self, path: str, user: str | None) -> bool:
        with suppress(NotFound, InvalidRequest):
            return (await self.stat(f"{path}/.", user=user)).file_type == "directory"
        return False

    @asynccontextmanager
    async def _download(self, route: str, path: str, **query: object) -> AsyncIterator[Reply]:
        with closing(await self._api.open("GET", f"{self._path}/{route}", query={"path": path, **query})) as reply:
            try:
                yield reply
            except ConnectionError:
                await self.stat(path)  # if the sandbox has ended, this raises the reason
                raise ServiceUnavailable(f"the download of {path} broke off; a part of it may be unreadable") from None


@contextmanager
def local_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind: type[PodbayError] = NotFound if isinstance(error, FileNotFoundError) else OperationFailed
        raise kind(f"on this machine, {error.filename or 'a file'}: {error.strerror or error}") from None
