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
    folder, user = users.asking(request.get("user")).resolve(request["path"]), users.find(request.get("user"))
    with users.acting_as(user):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    return {"code": _tar(stream, ["-c", "."], folder, user)}


def unpack(stream: Stream, request: Json) -> Json:
    user = users.asking(request.get("user"))
    folder = user.resolve(request["path"])
    with users.acting_as(user, privileged=not request.get("user")):
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
        os.makedirs(folder, exist_ok=True)
    # The template's user owns what goes into a folder of its own. Anywhere else, a call that names no user is root's.
    if not request.get("user") and os.stat(folder).st_uid != user.uid:
        user = users.ROOT
    code = _tar(stream, ["-x", "-o"], folder, user)
    check(libc.syncfs(boot.hidden["disk"]), folder)
    return {"code": code}


def fill_run() -> None:
    """/run is in memory, and hides the folders that an image has made there for its services."""
    if os.path.isdir(source := f"/proc/1/fd/{boot.hidden['image']}/run"):
        argv = ["cp", "-a", f"{source}/.", "/run"]
        os.waitpid(spawn(_busybox(), argv, {}, "/", users.ROOT, "/dev/null", Attributes()), 0)


def _busybox() -> str:
    return f"/proc/self/fd/{boot.hidden['busybox']}"


def _tar(stream: Stream, arguments: list[str], folder: str, user: users.User) -> int:
    with closing(Stdio(stream, user, stdin=True)) as stdio:
        pid = spawn(_busybox(), ["tar", *arguments], {}, folder, user, stdio.child, Attributes())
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
