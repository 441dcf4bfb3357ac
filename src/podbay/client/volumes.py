"""Volumes."""

from __future__ import annotations

import builtins
import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn, Protocol

from podbay.client.api import Api, Json, Resource, present, segment
from podbay.client.files import AsyncFiles, LocalPath, local_errors
from podbay.client.models import Entry, VolumeInfo, build
from podbay.errors import InvalidRequest, NotFound


class _HasId(Protocol):
    id: str


VolumeMounts = Mapping[str, str | _HasId]
"""For each path in a sandbox a volume, or its name or id. `NAME:ro` is read-only."""


def mounts(volumes: VolumeMounts) -> list[Json]:
    references = {path: each if isinstance(each, str) else each.id for path, each in volumes.items()}
    return [
        {"volume": each.removesuffix(":ro"), "path": path, "read_only": each.endswith(":ro")}
        for path, each in references.items()
    ]


class AsyncVolumeFiles(AsyncFiles):
    """Paths start at the volume's root. A `user` is `UID` or `UID:GID`, and only says who owns what is made."""

    async def list(self, path: str = "/", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        return await super().list(path, depth=depth, user=user)

    async def watch(self, path: str, *, recursive: bool = False, user: str | None = None) -> NoReturn:
        raise InvalidRequest("a volume's files cannot be watched")

    async def upload(self, source: LocalPath, target: str, *, user: str | None = None) -> None:
        """The server unpacks no archive, so a folder goes file by file. Sockets, pipes and devices are left out."""
        if not os.path.isdir(source):
            return await super().upload(source, target, user=user)
        await self.mkdir(target, user=user)
        with local_errors():
            for entry in builtins.list(os.scandir(source)):
                path = posixpath.join(target, entry.name)
                if entry.is_symlink():
                    link = present(path=path, target=os.readlink(entry), user=user)
                    await self._api.call("POST", f"{self._path}/files:symlink", link)
                elif entry.is_dir() or entry.is_file():
                    await self.upload(entry, path, user=user)
        return None


class AsyncVolume(Resource):
    """Named storage that outlives sandboxes, and that any number of them can have mounted."""

    def __init__(self, api: Api, fields: Json) -> None:
        self.id: str = fields["id"]
        self.name: str = fields["name"]
        self._api, self._path = api, f"/v1/volumes/{self.id}"
        self.files = AsyncVolumeFiles(api, self._path)

    @classmethod
    async def create(
        cls, name: str, *, size_mib: int | None = None, url: str | None = None, token: str | None = None
    ) -> AsyncVolume:
        api = Api(cls._transport(), url, token)
        return AsyncVolume(api, await api.call("POST", "/v1/volumes", present(name=name, size_mib=size_mib)))

    @classmethod
    async def connect(cls, volume: str, *, url: str | None = None, token: str | None = None) -> AsyncVolume:
        """Find a volume by its id or its name."""
        api = Api(cls._transport(), url, token)
        return AsyncVolume(api, await api.call("GET", f"/v1/volumes/{segment(volume)}"))

    @classmethod
    async def list(cls, *, url: str | None = None, token: str | None = None) -> builtins.list[VolumeInfo]:
        return [build(VolumeInfo, fields) for fields in await Api(cls._transport(), url, token).pages("/v1/volumes")]

    async def info(self) -> VolumeInfo:
        return build(VolumeInfo, await self._api.call("GET", self._path))

    async def resize(self, size_mib: int) -> None:
        await self._api.call("PATCH", self._path, {"size_mib": size_mib})

    async def delete(self) -> None:
        """Delete it and its files, if that has not been done already. No sandbox may have it."""
        with suppress(NotFound):
            await self._api.call("DELETE", self._path)

    def __repr__(self) -> str:
        return f"<volume {self.name}>"
