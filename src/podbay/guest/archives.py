"""Whole folders in and out, as tar. BusyBox from the initramfs does the work, so the image needs no tar of its own."""

from __future__ import annotations

import errno
import os
import signal
from contextlib import closing

from podbay.guest import boot, users
from podbay.guest.link import Stream
from podbay.guest.spawn import Attributes, spawn
from podbay.guest.stdio import Stdio
from podbay.linux import check, libc
from podbay.wire import Json


def pack(stream: Stream, request: Json) -> Json:
    user = users.find(request.get("user"))
    folder = user.resolve(request["path"])
    with users.acting_as(user):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return {"code": _tar(stream, ["-c", "."], folder, user)}


def unpack(stream: Stream, request: Json) -> Json:
    user = users.find(request.get("user"))
    folder = user.resolve(request["path"])
    with users.acting_as(user):
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
        os.makedirs(folder, exist_ok=True)
    code = _tar(stream, ["-x", "-o"], folder, user)
    check(libc.syncfs(boot.hidden["disk"]), folder)
    return {"code": code}


def _tar(stream: Stream, arguments: list[str], folder: str, user: users.User) -> int:
    program = f"/proc/self/fd/{boot.hidden['busybox']}"
    with closing(Stdio(stream, user, stdin=True)) as stdio:
        pid = spawn(program, ["tar", *arguments], {}, folder, user, stdio.child, Attributes())
        stdio.handed_over()
        exited = os.pidfd_open(pid)
        try:
            stream.note({})
            stdio.relay(exited, None)
        finally:
            os.close(exited)
            os.kill(pid, signal.SIGKILL)
            status = os.waitpid(pid, 0)[1]
        stdio.drain(1)
        return os.waitstatus_to_exitcode(status)
