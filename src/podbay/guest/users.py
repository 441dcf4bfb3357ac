"""The guest's accounts, and acting as one of them on the calling thread alone."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from podbay.linux import check, libc

# The C library's wrappers change every thread of the process. The bare system calls change one.
_SETGROUPS, _SETRESUID, _SETRESGID, _SETFSUID, _SETFSGID = 116, 117, 119, 122, 123
_CAPABILITY_VERSION = 0x20080522


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str

    def resolve(self, path: str, *, from_home: bool = False) -> str:
        """Relative paths start at the template's folder if it names one. Otherwise, like `~`, at the user's home."""
        if path == "~" or path.startswith("~/"):
            path, from_home = path[2:], True
        start = self.home if from_home else template.get("workdir") or self.home
        return os.path.join(start, path).rstrip("/") or "/"


ROOT = User("root", 0, 0, (), "/root")

template: dict[str, str | None] = {}
"""The `user` and `workdir` of calls that name none."""


def asking(spec: str | None) -> User:
    """Whom a call acts as."""
    return find(spec) if spec else find(template.get("user"), stray_group=0)


def find(spec: str | None, stray_group: int | None = None) -> User:
    """Look up `name`, `uid` or either with `:group`. The files are read directly: the image's NSS is not ours.

    A uid that has no account gets `stray_group`, or else the group of the same number.
    """
    if spec is None or spec == "root":
        return ROOT
    return _find(spec, stray_group, _version("/etc/passwd"), _version("/etc/group"))


@lru_cache(64)
def _find(spec: str, stray_group: int | None, *_versions: object) -> User:
    name, _, group = spec.partition(":")
    groups = _table("/etc/group", 4)
    row = next((row for row in _table("/etc/passwd", 7) if name in (row[0], row[2])), None)
    if row is not None:
        member_of = tuple(int(each[2]) for each in groups if row[0] in each[3].split(","))
        user = User(row[0], int(row[2]), int(row[3]), (int(row[3]), *member_of), row[5] or "/")
    elif name == "root":
        user = ROOT
    else:
        number = _number(name, "user")
        user = User(name, number, number if stray_group is None else stray_group, (), "/")
    if group:
        known = next((int(each[2]) for each in groups if each[0] == group), 0 if group == "root" else None)
        user = user._replace(gid=_number(group, "group") if known is None else known)
    return user


def names(path: str, width: int) -> dict[int, str]:
    """The names in /etc/passwd or /etc/group, by id."""
    return _names(path, width, _version(path))


@lru_cache(4)
def _names(path: str, width: int, _version: object) -> dict[int, str]:
    with suppress(PermissionError):
        return {int(row[2]): row[0][:256] for row in reversed(_table(path, width))}
    return {}


def _number(name: str, kind: str) -> int:
    if not (name.isascii() and name.isdigit() and int(name) < 2**31):
        raise OSError(errno.EINVAL, f"the sandbox has no {kind} named {name!r}")
    return int(name)


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns


def _table(path: str, width: int) -> list[list[str]]:
    if not os.path.exists(path):
        return []
    with open(path, errors="replace") as file:
        return [row for line in file if len(row := line.strip().split(":")) == width and row[2].isdigit()]


@contextmanager
def acting_as(user: User, *, for_files: bool = True, privileged: bool = False) -> Iterator[None]:
    """Take on the user's real ids and groups, and with `for_files` the ids that files are checked against.

    If `privileged`, no file's mode stands in the way.
    """
    if user is ROOT:
        yield
        return
    try:
        _become(user, for_files)
        if privileged and user.uid:
            _regain_rights()
        yield
    finally:
        # First, because the kernel gives root's rights over files back only when setfsuid itself makes the change.
        libc.syscall(_SETFSUID, 0)
        _become(ROOT, False)


def _become(user: User, for_files: bool) -> None:
    check(libc.syscall(_SETGROUPS, len(user.groups), (ctypes.c_uint * len(user.groups))(*user.groups)), user.name)
    check(libc.syscall(_SETRESGID, user.gid, 0, 0), user.name)
    check(libc.syscall(_SETRESUID, user.uid, 0, 0), user.name)
    if for_files:
        libc.syscall(_SETFSGID, user.gid)
        libc.syscall(_SETFSUID, user.uid)


def _regain_rights() -> None:
    """Taking on a user's ids for files has cleared this thread's rights over them. Make them effective again."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    check(libc.capget(header, sets), "capget")
    sets[0], sets[3] = sets[1], sets[4]
    check(libc.capset(header, sets), "capset")
