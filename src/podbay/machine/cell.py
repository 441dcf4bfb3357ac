"""One jailed VMM as the host sees it: its processes, its console, and its sockets."""

from __future__ import annotations

import asyncio
import io
import os
import re
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from podbay.machine import cgroups

_CONSOLE_TAIL = 16 * 1024
_EXPLAINING = re.compile(
    rb"(?:the agent failed|Kernel panic|qemu-system[\w-]*: (?!warning)|bwrap:|setpriv:|Fatal Python|\w+Error)[^\n]*"
)
# Firecracker also logs errors that it carries on from, and those explain nothing.
_FIRECRACKER_LOG = re.compile(rb"\[anonymous-instance:[^\n]*")
_FIRECRACKER_FATAL = re.compile(
    rb"(?:Shutting down VM after|Received KVM_EXIT_(?:FAIL|INTERNAL)|Unexpected exit)[^\n]*"
)
# A halted kernel leaves its VMM running. Under Firecracker, which has no power button, so does one that powers off.
_HALTED = re.compile(rb"\] reboot: (?:System halted|Power off not available)")
# Firecracker catches the signals that report its own faults, says which, and exits with one of these.
_CAUGHT_BY_FIRECRACKER = range(148, 158)


def printable(data: bytes) -> str:
    """Text from a guest or a VMM, made safe to show in a terminal or a log."""
    return " ".join(re.sub(rb"[^ -~]", b" ", data).decode().split())[:500]


class Console:
    """The last of a VMM's output, through a named pipe: a flood fills no disk, and a new server can listen."""

    def __init__(self, folder: Path, on_halt: Callable[[], None]) -> None:
        self._on_halt = on_halt
        with suppress(FileExistsError):
            os.mkfifo(folder / "console", 0o600)
        self._pipe = self.open_for_writing(folder)
        self._loop = asyncio.get_running_loop()
        self.tail = b""
        self._listen()

    @staticmethod
    def open_for_writing(folder: Path) -> io.FileIO:
        # Open for reading too, so that the VMM gets no SIGPIPE while there is no server.
        return io.FileIO(os.open(folder / "console", os.O_RDWR | os.O_NONBLOCK), "r+")

    def _listen(self) -> None:
        if not self._pipe.closed:
            self._loop.add_reader(self._pipe.fileno(), self._readable)

    def _readable(self) -> None:
        self._read()
        if _HALTED.search(self.tail):
            self._on_halt()
        self._loop.remove_reader(self._pipe.fileno())
        self._loop.call_later(0.05, self._listen)

    def _read(self) -> None:
        self.tail = (self.tail + (self._pipe.read(65536) or b""))[-_CONSOLE_TAIL:]

    def close(self) -> None:
        self._loop.remove_reader(self._pipe.fileno())
        self._read()
        self._pipe.close()


class Cell:
    def __init__(self, folder: Path, warden: int) -> None:
        """`warden` is the bubblewrap process outside the jail, which exits when the VMM does and with its status."""
        self.folder = folder
        self.pid: int | None = None
        self.console = Console(folder, self.kill)
        self.doors: list[socket.socket] = []
        """Inside its network namespace: a listener that gets all the guest's TCP, and a socket that gets its DNS."""
        self._warden = warden
        self._cgroup: Path | None = None
        self._handles = [os.pidfd_open(warden)]
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        """Done when the VMM has gone, with the reason."""
        self._loop.add_reader(self._handles[0], self._reap)
        self._record(warden)

    @classmethod
    def find(cls, folder: Path) -> Cell | None:
        """The cell that an earlier server left running in `folder`, if it still is."""
        try:
            # It is never synced, so after a power cut it may hold anything.
            lines = re.findall(r"^((\d{1,9}) \d+ \S+)$", (folder / "pids").read_text(errors="replace"), re.MULTILINE)
        except FileNotFoundError:
            return None
        alive = [int(pid) for line, pid in dict.fromkeys(lines) if line == _identity(int(pid))]
        if not alive:
            return None
        cell = cls(folder, alive[0])
        cell.found(alive[-1])
        return cell

    def found(self, pid: int) -> None:
        if not self.ended.done():
            with suppress(ProcessLookupError):
                self._handles.append(os.pidfd_open(pid))
                self.pid, self._cgroup = pid, cgroups.of(self._warden)
                self._record(pid)

    def _record(self, pid: int) -> None:
        if identity := _identity(pid):
            with (self.folder / "pids").open("a") as file:
                file.write(f"\n{identity}\n")

    def yield_to_others(self, idle: bool) -> None:
        """Run only on spare CPU time, or stop doing so. Only root may undo SCHED_IDLE, so others get SCHED_BATCH."""
        policy = os.SCHED_OTHER if not idle else os.SCHED_IDLE if _may_idle() else os.SCHED_BATCH
        if self._cgroup:  # there a thread's policy only ranks it among the VMM's other threads
            with suppress(OSError):
                (self._cgroup / "cpu.idle").write_text(str(int(idle)))
        with suppress(FileNotFoundError):
            for thread in os.listdir(f"/proc/{self.pid}/task") if not self.ended.done() else ():
                with suppress(ProcessLookupError, PermissionError):
                    os.sched_setscheduler(int(thread), policy, os.sched_param(0))

    def kill(self) -> None:
        if self._handles and not self.ended.done():
            # A VMM that is still starting is known only by its process group. One that runs could have left that.
            with suppress(ProcessLookupError):
                if self.pid in (None, self._warden):
                    os.killpg(self._warden, signal.SIGKILL)
                signal.pidfd_send_signal(self._handles[-1], signal.SIGKILL)

    async def destroy(self) -> None:
        self.kill()
        await asyncio.shield(self.ended)

    def release(self) -> None:
        """Let go of the cell, which carries on if it is running."""
        if self._handles:
            self._loop.remove_reader(self._handles[0])
            self.console.close()
        while self.doors:
            self.doors.pop().close()
        while self._handles:
            os.close(self._handles.pop())

    def _reap(self) -> None:
        code = None
        with suppress(ChildProcessError):  # an earlier server was its parent
            code = os.waitstatus_to_exitcode(os.waitpid(self._warden, 0)[1])
        self.kill()
        self.release()
        if self._cgroup:
            with suppress(OSError):  # the next launcher tries again
                self._cgroup.rmdir()
        self.ended.set_result(self._explain(code))

    def _explain(self, code: int | None) -> str:
        tail = self.console.tail
        if _HALTED.search(tail):
            code = 0
        if code is not None and (code < 0 or code > 128) and code not in _CAUGHT_BY_FIRECRACKER:
            return f"its VM was killed on the host by signal {abs(code) % 128}"
        if said := _FIRECRACKER_FATAL.search(tail) or _EXPLAINING.search(_FIRECRACKER_LOG.sub(b"", tail)):
            return f"its VM stopped: {printable(said[0])}"
        return {0: "its guest shut down or rebooted", None: "its VM stopped"}.get(code, f"its VM exited with {code}")


@cache
def _may_idle() -> bool:
    capabilities = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return bool(int(capabilities, 16) >> 23 & 1)  # CAP_SYS_NICE


def _identity(pid: int) -> str | None:
    """A name for a live process that no other will have, though its pid is used again."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else f"{pid} {fields[18].decode()} {boot_id()}"


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@contextmanager
def _short_path(path: Path | str, flags: int) -> Iterator[str]:
    """A socket's path is limited to 107 bytes, and the state folder may lie deeper."""
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with _short_path(path.parent, os.O_DIRECTORY) as folder:
        listener.bind(f"{folder}/{path.name}")
    listener.listen()
    return listener


def dial(path: Path | str) -> socket.socket:
    """Connect to a VMM's socket, but not through a link: the VMM may be able to write to the folder."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        with _short_path(path, os.O_NOFOLLOW) as short:
            connection.connect(short)
    except OSError:
        connection.close()
        raise
    return connection
