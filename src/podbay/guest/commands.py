"""Runs commands: one stream for each, from the spawn to the exit status."""

from __future__ import annotations

import errno
import os
import select
import signal
import time
from contextlib import closing, suppress

from podbay import wire
from podbay.guest import archives, cgroups, users
from podbay.guest.link import Closed, Stream
from podbay.guest.spawn import locate, spawn
from podbay.guest.stdio import Stdio
from podbay.wire import Json

_NOT_RUNNABLE = {errno.ENOENT: 127, errno.ENOTDIR: 127, errno.EACCES: 126, errno.ENOEXEC: 126, errno.ELOOP: 126}
_STRAGGLERS = 0.2

_defaults = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
_template_env: dict[str, str] = {}
# A command stays here while any of its processes lives, so that a kill also reaches those left in the background.
_commands: dict[str, Command] = {}


class Command:
    def __init__(self, stdio: Stdio) -> None:
        self.stdio = stdio
        self.cgroup = cgroups.take()
        self.pid: int | None = None

    def start(self, request: Json, user: users.User, cwd: str) -> int:
        argv = request["command"]
        if isinstance(argv, str):
            argv = ["/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh", "-c", argv]
        elif request.get("stand_in") and not os.path.exists(argv[0]):
            argv = [request["stand_in"], *argv[1:]]
        variables = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name, **_defaults, **_template_env}
        if self.stdio.terminal is not None:
            variables["TERM"] = "xterm-256color"
        variables |= request["env"]
        try:
            program = locate(argv[0], variables["PATH"], cwd)
            self.pid = spawn(program, argv, variables, cwd, user, self.stdio.child, self.cgroup.attributes)
        except OSError as error:
            raise OSError(error.errno, error.strerror, argv[0]) from None
        finally:
            self.stdio.handed_over()
        return self.pid

    def finish(self, pid: int, timeout: float | None, lasting: bool) -> Json:
        """A `lasting` command runs on when its stream is closed."""
        exited, timed_out = os.pidfd_open(pid), False
        try:
            if not self.stdio.relay(exited, timeout and time.monotonic() + timeout):
                timed_out = True
                self.kill()
        except BaseException:
            if lasting:
                self.stdio.discard()
            else:
                self.kill()
            raise
        finally:
            os.close(exited)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            self.pid = None
        self.stdio.drain(_STRAGGLERS)
        return {"code": code, "timed_out": timed_out, "oom": code != 0 and self.cgroup.ran_out_of_memory()}

    def kill(self) -> None:
        """End the whole tree, and wait a while for it to go."""
        self.cgroup.kill()
        if pid := self.pid:
            with suppress(ProcessLookupError):  # root may have moved it to another cgroup
                os.killpg(pid, signal.SIGKILL)
        self.await_empty(5)

    def await_empty(self, timeout: float | None = None) -> None:
        deadline = timeout and time.monotonic() + timeout
        # The descriptor is closed if the command's own thread sees the cgroup empty first.
        with suppress(OSError):
            while not self.cgroup.empty and (deadline is None or time.monotonic() < deadline):
                poll = select.poll()
                poll.register(self.cgroup.events, select.POLLPRI)
                poll.poll(20 if deadline else 10_000)


def run(stream: Stream, request: Json) -> Json | None:
    user = users.asking(request.get("user"))
    cwd = user.resolve(request.get("cwd") or "")
    if not request.get("cwd") and not os.path.isdir(cwd):
        cwd = "/"
    with closing(Stdio(stream, user, stdin=request.get("stdin", False), size=request.get("pty"))) as stdio:
        command = _commands[request["id"]] = Command(stdio)
        try:
            try:
                pid = command.start(request, user, cwd)
            except OSError as error:
                return _not_started(stream, error, user, cwd)
            with suppress(Closed):  # the relay sees it too, and cleans up
                stream.note({"pid": pid, "cwd": cwd})
            try:
                stream.end(command.finish(pid, request.get("timeout"), request.get("lasting", False)))
            except Closed:
                if not request.get("lasting"):
                    raise
            stdio.discard()
            return None
        finally:
            stdio.close()
            command.await_empty()
            del _commands[request["id"]]
            command.cgroup.release()


def _not_started(stream: Stream, error: OSError, user: users.User, cwd: str) -> Json:
    """A program that cannot run is a result, as in a shell. Anything else is an error."""
    with users.acting_as(user):
        if not os.path.isdir(f"{cwd}/."):
            raise OSError(errno.EINVAL, f"not a folder that {user.name} can work in", cwd)
    if error.errno not in _NOT_RUNNABLE:
        raise error
    stream.note({"pid": None, "cwd": cwd})
    stream.send(wire.ERRORS, os.fsencode(f"podbay: {error.filename[:4096]}: {error.strerror}\n"))
    return {"code": _NOT_RUNNABLE[error.errno], "timed_out": False, "oom": False}


def configure(stream: Stream, request: Json) -> Json:
    """Set what holds for every command, and then need not travel with each. A template's comes once, after a boot."""
    _defaults.update(request.get("env", ()))
    if "template_env" in request:
        _template_env.update(request["template_env"])
        archives.fill_run()
    users.template.update(request.get("template", ()))
    if request.get("sync"):
        os.sync()
    return {}


def send_signal(stream: Stream, request: Json) -> Json:
    """SIGKILL goes to the whole tree. Other signals go to the command's process group, as a terminal's would."""
    if command := _commands.get(request["id"]):
        with suppress(ProcessLookupError, FileNotFoundError):
            if request["signal"] == signal.SIGKILL:
                command.kill()
            elif pid := command.pid:
                os.killpg(pid, request["signal"])
    return {}


def resize(stream: Stream, request: Json) -> Json:
    if command := _commands.get(request["id"]):
        command.stdio.resize(request["pty"])
    return {}
