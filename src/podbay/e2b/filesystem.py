"""The `filesystem.Filesystem` service."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import AsyncGenerator, Mapping
from contextlib import closing, suppress
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from podbay.api.fields import timestamp
from podbay.api.responses import reply
from podbay.e2b import rpc
from podbay.e2b.calls import Call
from podbay.e2b.messages import Message, Routes, body
from podbay.e2b.state import Watcher
from podbay.errors import Conflict, InvalidRequest, NotFound
from podbay.sandboxes.files import Change, Entry

routes: Routes[Call] = Routes()

METADATA_PREFIX = "e2b."
_MOST_WATCHERS = 128
_TYPES = {"directory": "FILE_TYPE_DIRECTORY", "symlink": "FILE_TYPE_SYMLINK"}
_FORMATS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}
_EVENTS = {"created": "CREATE", "modified": "WRITE", "removed": "REMOVE", "renamed": "RENAME", "chmod": "CHMOD"}

Path = Annotated[str, Field(max_length=4095, pattern=r"^[^\x00]*$")]


class _OnPath(Message):
    path: Path = ""


class _Listing(_OnPath):
    depth: int = Field(1, ge=0)


class _Move(Message):
    source: Path
    destination: Path


class _Watch(_OnPath):
    recursive: bool = False
    include_entry: bool = False


class _OfWatcher(Message):
    watcher_id: str


def own_metadata(attributes: Mapping[str, str]) -> dict[str, str]:
    ours = (key for key in attributes if key.startswith(METADATA_PREFIX))
    return {key.removeprefix(METADATA_PREFIX): attributes[key] for key in ours}


def _view(entry: Entry) -> dict[str, object]:
    """A link has the type and mode of what it leads to."""
    target = entry.resolved or entry
    return {
        "name": posixpath.basename(entry.path) or "/",
        "type": _TYPES.get(target.file_type, "FILE_TYPE_FILE"),
        "path": posixpath.normpath(entry.path),
        "size": str(entry.size_bytes),
        "mode": target.mode & 0o777,
        "permissions": stat.filemode(_FORMATS.get(entry.file_type, 0) | entry.mode),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": timestamp(entry.modified_at),
        "symlinkTarget": entry.resolved.path if entry.resolved else entry.symlink_target,
        "metadata": own_metadata(entry.metadata),
    }


def _is_folder(entry: Entry) -> bool:
    return (entry.resolved or entry).file_type == "directory"


async def _described(call: Call, path: str) -> Response:
    return reply({"entry": _view(await call.files().stat(path))})


@routes.on(r"POST /filesystem\.Filesystem/Stat")
async def describe(call: Call) -> Response:
    try:
        return await _described(call, (await body(call.request, _OnPath)).path)
    except InvalidRequest as error:
        # `exists` has to be false for a path that goes through a file.
        raise NotFound(error.message) if error.details.get("errno") == "ENOTDIR" else error from None


@routes.on(r"POST /filesystem\.Filesystem/ListDir")
async def list_folder(call: Call) -> Response:
    wanted = await body(call.request, _Listing)
    return reply({"entries": [_view(entry) for entry in await call.files().list(wanted.path, wanted.depth or 1)]})


@routes.on(r"POST /filesystem\.Filesystem/MakeDir")
async def make_folder(call: Call) -> Response:
    path = (await body(call.request, _OnPath)).path
    with suppress(NotFound):
        if _is_folder(await call.files().stat(path)):
            raise Conflict(f"{path} exists already", errno="EEXIST")
        raise InvalidRequest(f"{path} exists, and is not a folder")
    await call.files().make_folder(path, parents=True)
    return await _described(call, path)


@routes.on(r"POST /filesystem\.Filesystem/Move")
async def move(call: Call) -> Response:
    wanted = await body(call.request, _Move)
    await call.files().move(wanted.source, wanted.destination)
    return await _described(call, wanted.destination)


@routes.on(r"POST /filesystem\.Filesystem/Remove")
async def remove(call: Call) -> Response:
    if not (path := (await body(call.request, _OnPath)).path):
        raise InvalidRequest("give the path to remove")
    with suppress(NotFound):
        await call.files().remove(path, recursive=True)
    return reply({})


async def _open(call: Call, wanted: _Watch) -> Watcher:
    folder = await call.files().stat(wanted.path)
    if not _is_folder(folder):
        raise InvalidRequest(f"{folder.path} is not a folder")
    watch = await call.files().open_watch(folder.path, recursive=wanted.recursive)
    return Watcher(watch, folder.path, wanted.include_entry)


async def _event(call: Call, watcher: Watcher, change: Change) -> dict[str, object]:
    event: dict[str, object] = {
        "name": change.path.removeprefix(watcher.folder).lstrip("/") or ".",
        "type": f"EVENT_TYPE_{_EVENTS.get(change.kind, 'UNSPECIFIED')}",
    }
    if watcher.with_entries and change.kind not in ("removed", "renamed"):
        with suppress(NotFound, InvalidRequest):
            event["entry"] = _view(await call.files().stat(change.path))
    return event


@routes.on(r"POST /filesystem\.Filesystem/WatchDir")
async def watch(call: Call) -> Response:
    wanted = await rpc.only(call.request, _Watch)

    async def events() -> AsyncGenerator[bytes]:
        watcher = await _open(call, wanted)
        with closing(watcher.watch):
            yield rpc.frame({"start": {}})
            while change := await watcher.watch.next():
                yield rpc.frame({"filesystem": await _event(call, watcher, change)})

    return call.stream(events(), {"keepalive": {}})


@routes.on(r"POST /filesystem\.Filesystem/CreateWatcher")
async def create_watcher(call: Call) -> Response:
    """Clients often forget these, so past a limit the one that was asked about longest ago is dropped."""
    watchers, name = call.session.watchers, f"w{os.urandom(8).hex()}"
    watchers[name] = await _open(call, await body(call.request, _Watch))
    if len(watchers) > _MOST_WATCHERS:
        watchers.popitem(last=False)[1].watch.close()
    return reply({"watcherId": name})


async def _named(call: Call) -> str:
    name = (await body(call.request, _OfWatcher)).watcher_id
    if name not in call.session.watchers:
        raise NotFound(f"there is no watcher {name[:64]!r}")
    return name


@routes.on(r"POST /filesystem\.Filesystem/GetWatcherEvents")
async def watcher_events(call: Call) -> Response:
    call.session.watchers.move_to_end(name := await _named(call))
    watcher = call.session.watchers[name]
    await call.sandbox.channel()
    return reply({"events": [await _event(call, watcher, change) for change in await watcher.watch.so_far()]})


@routes.on(r"POST /filesystem\.Filesystem/RemoveWatcher")
async def remove_watcher(call: Call) -> Response:
    call.session.watchers.pop(await _named(call)).watch.close()
    return reply({})
