"""Describes files: their status, their owners' names, and the metadata that is kept in extended attributes."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from podbay.guest import users
from podbay.wire import Json

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_NAMESPACE = "user."
# An entry has to fit in a frame, escapes included, and tmpfs allows far more than that.
_MOST_METADATA = 4096


class Entries:
    def __init__(self) -> None:
        self._owners, self._groups = users.names("/etc/passwd", 7), users.names("/etc/group", 4)

    def describe(self, path: str) -> Json:
        status = os.lstat(path)
        is_link = stat.S_ISLNK(status.st_mode)
        return _kind(path, status) | {
            "size_bytes": status.st_size,
            "modified_at": status.st_mtime,
            "owner_uid": status.st_uid,
            "owner_gid": status.st_gid,
            "owner": self._owners.get(status.st_uid) or str(status.st_uid),
            "group": self._groups.get(status.st_gid) or str(status.st_gid),
            "link_count": status.st_nlink,
            "symlink_target": os.readlink(path) if is_link else None,
            "resolved": _resolved(path) if is_link else None,
            "metadata": _metadata(path),
        }


def _kind(path: str, status: os.stat_result) -> Json:
    file_type = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    return {"path": path, "file_type": file_type, "mode": stat.S_IMODE(status.st_mode)}


def _resolved(link: str) -> Json | None:
    with suppress(OSError):
        return _kind(_text(os.fsencode(os.path.realpath(link))), os.stat(link))
    return None


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _metadata(path: str) -> dict[str, str]:
    found, size = {}, 0
    with suppress(OSError):
        for name in os.listxattr(path, follow_symlinks=False):
            if name.startswith(_NAMESPACE):
                value = os.getxattr(path, name)
                if (size := size + len(name) + len(value)) <= _MOST_METADATA:
                    found[_text(os.fsencode(name.removeprefix(_NAMESPACE)))] = _text(value)
    return found


def replace_metadata(file: int, metadata: dict[str, str]) -> None:
    with suppress(OSError):  # a file system with no attributes has none to remove
        for name in os.listxattr(file):
            if name.startswith(_NAMESPACE):
                os.removexattr(file, name)
    for key, value in metadata.items():
        os.setxattr(file, _NAMESPACE + key, value.encode())
