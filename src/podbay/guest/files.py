"""File operations. Each runs with its user's permissions, and a change is on the disk before it is acknowledged."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from podbay import wire
from podbay.guest import users
from podbay.guest.entries import Entries, replace_metadata
from podbay.guest.link import Operation, Stream
from podbay.wire import Json

TEMPORARY_PREFIX = ".podbay-"


def on_path(operation: Callable[[Stream, str, Json], Json]) -> Operation:
    """Act as the request's user, on its resolved paths. One that is `privileged`, or names none, has root's rights."""

    def perform(stream: Stream, request: Json) -> Json:
        user, privileged = users.asking(request.get("user")), bool(request.get("privileged"))
        request["unhindered"] = privileged or not request.get("user")
        if "target" in request:
            request["target"] = user.resolve(request["target"], from_home=privileged)
        with users.acting_as(user, privileged=request["unhindered"]):
            return operation(stream, user.resolve(request["path"], from_home=privileged), request)

    return perform


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _require_file(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # /proc and its like have nothing to sync
            raise


def _sync_parent(path: str) -> None:
    with suppress(PermissionError), _opened(os.path.dirname(path), os.O_RDONLY) as folder:
        _sync(folder)


def _make_parents(path: str) -> None:
    if not os.path.lexists(parent := os.path.dirname(path)):
        os.makedirs(parent, exist_ok=True)


@on_path
def read(stream: Stream, path: str, request: Json) -> Json:
    with _opened(path, os.O_RDONLY) as file:
        _require_file(os.fstat(file), path)
        stream.note({})
        if request.get("offset"):
            os.lseek(file, request["offset"], os.SEEK_SET)
        left = 2**63 if request.get("length") is None else request["length"]
        while left and (data := os.read(file, min(left, wire.MAX_PAYLOAD))):
            stream.send(wire.DATA, data)
            left -= len(data)
    return {}


@on_path
def write(stream: Stream, path: str, request: Json) -> Json:
    """Write beside the file and then rename, so that an upload that breaks off leaves the old contents whole."""
    named = path
    if os.path.islink(path):
        path = os.path.realpath(path)
    old = None
    try:
        old = os.stat(path)
        _require_file(old, path)
        os.close(os.open(path, os.O_WRONLY))
    except FileNotFoundError:
        if request.get("parents", True):
            _make_parents(path)
    try:
        if request.get("append") or (old and not _replaceable(path, old, request["unhindered"])):
            with _opened(
                path, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if request.get("append") else os.O_TRUNC)
            ) as file:
                size = _fill(stream, file, request)
        else:
            size = _replace(stream, path, old, request)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    if request.get("privileged"):
        with suppress(OSError):  # /proc and its like have no owners to change
            os.chown(path, os.getuid(), os.getgid())
    _sync_parent(path)
    return {"path": named, "size": size}


def _replaceable(path: str, old: os.stat_result, privileged: bool) -> bool:
    """Whether a new file under the same name can stand in for this one, with its links, mounts and owner."""
    folder, me = os.path.dirname(path), os.getuid()
    ordinary = old.st_nlink == 1 and old.st_dev == os.stat(folder).st_dev == os.stat("/").st_dev
    own = (old.st_uid, old.st_gid) == (me, os.getgid())
    return ordinary and (me == 0 or privileged or (own and os.access(folder, os.W_OK)))


def _replace(stream: Stream, path: str, old: os.stat_result | None, request: Json) -> int:
    temporary = os.path.join(os.path.dirname(path), TEMPORARY_PREFIX + os.urandom(8).hex())
    try:
        with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
            if old:
                os.fchown(file, old.st_uid, old.st_gid)
                os.fchmod(file, stat.S_IMODE(old.st_mode))
                for name in os.listxattr(path):
                    os.setxattr(file, name, os.getxattr(path, name))
            size = _fill(stream, file, request)
        os.rename(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    return size


def _fill(stream: Stream, file: int, request: Json) -> int:
    if request.get("mode") is not None:
        os.fchmod(file, request["mode"])
    if request.get("metadata") is not None:
        replace_metadata(file, request["metadata"])
    size = 0
    for data in stream.data():
        size += len(data)
        while data:
            data = data[os.write(file, data) :]
    _sync(file)
    return size


@on_path
def describe(stream: Stream, path: str, request: Json) -> Json:
    return Entries().describe(path)


@on_path
def list_folder(stream: Stream, path: str, request: Json) -> Json:
    """Send entries depth first and in name order, as lines of JSON, many to a frame."""
    batch, entries = bytearray(), Entries()
    pending = [(child, 1) for child in _children(path)]
    while pending:
        child, depth = pending.pop()
        with suppress(FileNotFoundError, PermissionError):
            found = entries.describe(child)
            batch += wire.to_note(found) + b"\n"
            if depth < request["depth"] and found["file_type"] == "directory":
                pending += [(each, depth + 1) for each in _children(child)]
        if len(batch) > wire.MAX_PAYLOAD // 4:
            stream.send(wire.DATA, bytes(batch))
            batch.clear()
    if batch:
        stream.send(wire.DATA, bytes(batch))
    return {}


def _children(folder: str) -> list[str]:
    prefix = folder.rstrip("/") + "/"
    return [prefix + name for name in sorted(os.listdir(folder), reverse=True)]


@on_path
def make_folder(stream: Stream, path: str, request: Json) -> Json:
    if request["parents"]:
        os.makedirs(path, exist_ok=True)
    else:
        os.mkdir(path)
    _sync_parent(path)
    return {}


@on_path
def move(stream: Stream, path: str, request: Json) -> Json:
    target = request["target"]
    os.lstat(path)
    _make_parents(target)
    try:
        os.rename(path, target)
    except OSError as error:
        if error.errno != errno.EXDEV or os.path.isdir(target):
            raise
        shutil.move(path, target)
        os.sync()
    _sync_parent(target)
    return {}


@on_path
def remove(stream: Stream, path: str, request: Json) -> Json:
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif request["recursive"]:
        shutil.rmtree(path)
    else:
        os.rmdir(path)
    _sync_parent(path)
    return {}
