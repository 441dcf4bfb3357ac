"""The volumes of one sandbox. Each has a stream, on which the guest's kernel asks and the server answers."""

from __future__ import annotations

import asyncio
import itertools
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from podbay import wire
from podbay.errors import Conflict, InvalidRequest, PodbayError
from podbay.machine.channel import Channel, Stream
from podbay.store.records import Mount, SandboxRecord
from podbay.volumes.fuse import REQUEST, Session
from podbay.volumes.registry import Volumes
from podbay.volumes.tree import Tree
from podbay.volumes.volume import Volume

MOST_MOUNTS = 16
# The agent writes to these while it restores a guest, before any volume can answer.
_KEPT_CLEAR = ("/dev", "/etc", "/proc", "/run/podbay", "/sys", "/usr/local/share/ca-certificates")


def resolve(volumes: Volumes, tenant: str, wanted: Sequence[tuple[str, str, bool]]) -> list[Mount]:
    """From each volume's id or name, its path, and whether it is read-only."""
    if len(wanted) > MOST_MOUNTS:
        raise InvalidRequest(f"a sandbox has at most {MOST_MOUNTS} volumes", field="volume_mounts")
    mounts = []
    for reference, path, read_only in wanted:
        if not path.startswith("/"):
            raise InvalidRequest(f"a volume's path must start with /, and {path!r} does not", field="volume_mounts")
        record, path = volumes.get(tenant, reference), posixpath.normpath("/" + path.lstrip("/"))
        if needed := next((each for each in _KEPT_CLEAR if _overlap(path, each)), None):
            raise InvalidRequest(f"a volume at {path} would be in the way of {needed}", field="volume_mounts")
        mounts.append(Mount(volume_id=record.id, name=record.name, path=path, read_only=read_only))
    for one, other in itertools.combinations((mount["path"] for mount in mounts), 2):
        if _overlap(one, other):
            raise InvalidRequest(f"the volumes at {one} and {other} would overlap", field="volume_mounts")
    return mounts


def _overlap(one: str, other: str) -> bool:
    return posixpath.commonpath((one, other)) in (one, other)


def _key(mount: Mount) -> str:
    return f"{mount['volume_id']} {mount['read_only']} {mount['path']}"


class Mounts:
    def __init__(self, record: SandboxRecord, volumes: Volumes) -> None:
        self._record, self._volumes = record, volumes
        self._serving: list[asyncio.Task[None]] = []

    @property
    def keys(self) -> list[str]:
        """What the agent knows them by."""
        return [*map(_key, self._record.mounts)]

    def serve(self, channel: Channel) -> list[asyncio.Future[str | None]]:
        """Each of the results is None once a volume is mounted, or else says why it is not."""
        self.stop()
        mounted = [asyncio.get_running_loop().create_future() for _ in self._record.mounts]
        self._serving = [*map(asyncio.create_task, map(partial(self._serve, channel), self._record.mounts, mounted))]
        for task, each in zip(self._serving, mounted, strict=True):
            task.add_done_callback(partial(_settle, each, "the sandbox has stopped"))
        return mounted

    async def mount(self, channel: Channel) -> None:
        for mounted in self.serve(channel):
            if problem := await mounted:
                raise Conflict(problem, field="volume_mounts")

    def stop(self) -> None:
        """What the guest is waiting for, it asks for again when it is next served."""
        while self._serving:
            self._serving.pop().cancel()

    async def let_go(self) -> None:
        """Free the removed files that were kept for processes that no longer exist."""

        def release(holder: str, tree: Tree) -> None:
            with tree.change():
                tree.release(holder)
                tree.index.run("DELETE FROM receipts WHERE holder = ?", holder)

        for mount in self._record.mounts:
            with (
                suppress(PodbayError, OSError),
                self._volumes.use(self._record.tenant, mount["volume_id"]) as volume,
            ):
                await volume.run(partial(release, self._holder(mount)))

    def _holder(self, mount: Mount) -> str:
        return f"{self._record.id}:{mount['path']}"

    async def _serve(self, channel: Channel, mount: Mount, mounted: asyncio.Future[str | None]) -> None:
        try:
            with self._volumes.use(self._record.tenant, mount["volume_id"]) as volume:
                session = await volume.run(partial(Session, holder=self._holder(mount), read_only=mount["read_only"]))
                request = {"key": _key(mount), "path": mount["path"], "read_only": mount["read_only"]}
                with await channel.open("volume", **request) as stream:
                    resent = (await stream.note()).get("resent") is True
                    _settle(mounted, None)
                    await _answer(stream, volume, session, resent)
                    while True:
                        await _answer(stream, volume, session)
        except (PodbayError, OSError) as error:
            _settle(mounted, f"the volume {mount['name']} could not be mounted: {error}")


def _settle(mounted: asyncio.Future[str | None], problem: str | None, *_: object) -> None:
    if not mounted.done():
        mounted.set_result(problem)


async def _request(stream: Stream) -> bytes:
    request = bytearray()
    while (frame := await stream.receive()).kind == wire.DATA:
        request += frame.payload
        size = int.from_bytes(request[:4], "little")
        if not REQUEST.size <= len(request) <= size <= wire.MAX_VOLUME_MESSAGE:
            raise wire.Violation("a request to a volume has a wrong length")
        if len(request) == size:
            return bytes(request)
    raise Conflict("it was unmounted")


async def _answer(stream: Stream, volume: Volume, session: Session, resent: bool = False) -> None:
    request = await _request(stream)
    await stream.send_data(await volume.run(lambda _: session.answer(request, resent=resent)))
