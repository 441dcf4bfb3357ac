"""Reports changes to files, from inotify."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress

from podbay.guest.files import TEMPORARY_PREFIX, on_path
from podbay.guest.link import Stream
from podbay.linux import check, libc
from podbay.wire import Json

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _DELETE_SELF = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200, 0x400
_OVERFLOW, _IGNORED, _ISDIR = 0x4000, 0x8000, 0x40000000
_KINDS = {
    _MODIFY: "modified",
    _ATTRIB: "chmod",
    _MOVED_FROM: "renamed",
    _MOVED_TO: "created",
    _CREATE: "created",
    _DELETE: "removed",
    _DELETE_SELF: "removed",
}
_EVENT = struct.Struct("iIII")


@on_path
def watch(stream: Stream, path: str, request: Json) -> Json:
    """Each message from the host is answered with an empty note, after all the changes that came before it."""
    descriptor = check(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), path)
    try:
        tree = _Tree(descriptor, path, request["recursive"])
        tree.add(path)
        stream.note({})
        while tree.folders:
            if not stream.inbox.messages:
                stream.wait(readable=descriptor)
            asked = len(stream.inbox.messages)
            # A length is fixed first, so that a writer that never rests cannot put off the answer.
            if waiting := struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0]:
                for changed, kind in tree.events(os.read(descriptor, waiting)):
                    stream.note({"path": changed, "kind": kind})
            for _ in range(asked):
                stream.receive()
                stream.note({})
    finally:
        os.close(descriptor)
    return {}


class _Tree:
    def __init__(self, descriptor: int, root: str, recursive: bool) -> None:
        self._descriptor, self._root, self._recursive = descriptor, root, recursive
        self._upload = 0
        self.folders: dict[int, str] = {}

    def add(self, top: str) -> list[str]:
        """Watch a path, and return what is in it: that may have arrived before the watch did."""
        self._watch(top)
        found = []
        for folder, subfolders, files in os.walk(top) if self._recursive else ():
            found += [os.path.join(folder, name) for name in subfolders + files]
            for path in (os.path.join(folder, name) for name in subfolders):
                if not os.path.islink(path):
                    with suppress(FileNotFoundError, PermissionError):
                        self._watch(path)
        return found

    def _watch(self, path: str) -> None:
        self.folders[check(libc.inotify_add_watch(self._descriptor, os.fsencode(path), sum(_KINDS)), path)] = path

    def events(self, data: bytes) -> Iterator[tuple[str, str]]:
        offset = 0
        while offset < len(data):
            number, mask, cookie, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                raise OSError(errno.EOVERFLOW, "changes came faster than they were read, and some were missed")
            if mask & _IGNORED:
                self.folders.pop(number, None)
            elif name.startswith(TEMPORARY_PREFIX):
                self._upload = cookie
            elif (folder := self.folders.get(number)) and (name or folder == self._root):
                yield from self._changed(os.path.join(folder, name) if name else folder, mask, cookie)

    def _changed(self, path: str, mask: int, cookie: int) -> Iterator[tuple[str, str]]:
        yield path, _KINDS.get(mask & ~_ISDIR, "unknown")
        if mask & _MOVED_TO and cookie == self._upload:
            yield path, "modified"
        if self._recursive and mask & _ISDIR and mask & (_CREATE | _MOVED_TO):
            with suppress(FileNotFoundError, PermissionError):
                yield from ((each, "created") for each in self.add(path))
        elif mask & _ISDIR and mask & _MOVED_FROM:
            for number in [n for n, folder in self.folders.items() if (folder + "/").startswith(path + "/")]:
                libc.inotify_rm_watch(self._descriptor, number)
                del self.folders[number]
