"""Starts a program with `posix_spawn`, through ctypes: `os.posix_spawn` offers neither a cgroup nor a folder.

`subprocess` would do those with a full fork of the agent, which takes several times as long under emulation.
"""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Sequence

from podbay.guest.users import User, acting_as
from podbay.linux import libc

_RESETIDS, _SETSIGDEF, _SETSIGMASK, _SETSID, _SETCGROUP = 0x01, 0x04, 0x08, 0x80, 0x100


class Attributes:
    """A new session with default signals and the thread's real ids, born inside `cgroup` if there is one."""

    def __init__(self, cgroup: int | None = None) -> None:
        self.value = ctypes.create_string_buffer(512)
        libc.posix_spawnattr_init(self.value)
        libc.posix_spawnattr_setsigmask(self.value, bytes(128))
        libc.posix_spawnattr_setsigdefault(self.value, b"\xff" * 128)
        flags = _RESETIDS | _SETSIGDEF | _SETSIGMASK | _SETSID
        if cgroup is not None:
            libc.posix_spawnattr_setcgroup_np(self.value, cgroup)
            flags |= _SETCGROUP
        libc.posix_spawnattr_setflags(self.value, flags)


def locate(name: str, search_path: str, cwd: str) -> str:
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        path = f"{folder}/{name}" if folder.startswith("/") else os.path.join(cwd, folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise OSError(errno.ENOENT, "command not found")


def spawn(
    program: str,
    argv: Sequence[str],
    environment: dict[str, str],
    cwd: str,
    user: User,
    stdio: Sequence[int] | str,
    attributes: Attributes,
) -> int:
    """Start `program` and return its pid. `stdio` is three descriptors, or the path of its controlling terminal."""
    actions = ctypes.create_string_buffer(128)
    libc.posix_spawn_file_actions_init(actions)
    try:
        if isinstance(stdio, str):
            libc.posix_spawn_file_actions_addopen(actions, 0, stdio.encode(), os.O_RDWR, 0)
            stdio = (0, 0, 0)
        for target, source in enumerate(stdio):
            libc.posix_spawn_file_actions_adddup2(actions, source, target)
        libc.posix_spawn_file_actions_addchdir_np(actions, _bytes(cwd))
        pid = ctypes.c_int()
        variables = _array([f"{name}={value}" for name, value in environment.items()])
        # The effective ids stay root's, for entering the cgroup, until the child resets them to the real ones.
        with acting_as(user, for_files=False):
            failure = libc.posix_spawn(
                ctypes.byref(pid), _bytes(program), actions, attributes.value, _array(argv), variables
            )
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    if failure:
        raise OSError(failure, os.strerror(failure))
    return pid.value


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _array(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    # Each length is a new ctypes class, which is slow to make. Rounding up keeps them few.
    return (ctypes.c_char_p * ((len(texts) | 63) + 1))(*map(_bytes, texts))
