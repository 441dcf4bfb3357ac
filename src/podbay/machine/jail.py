"""The jail around a VMM: its own pid, mount, IPC and network namespaces, no capabilities, and a bare read-only root.

Under root each VMM also gets a uid of its own. Under an ordinary user it gets a user namespace. QEMU's makers do not
count a bug in the emulator as a security bug, so the jail has to hold by itself.
"""

from __future__ import annotations

import asyncio
import marshal
import os
import re
import resource
import shutil
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from podbay.errors import OperationFailed
from podbay.machine import cgroups, launcher
from podbay.machine.cell import Cell, Console, printable
from podbay.machine.kit import Kit

if TYPE_CHECKING:
    from podbay.machine.driver import Shape

_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: 512, resource.RLIMIT_MSGQUEUE: 0}
# What a VMM needs beside its guest's share. The most is QEMU's: a cache of translated code and 64 threads for I/O.
_OWN_MEMORY, _OWN_CPUS, _OWN_THREADS = 512 << 20, 1, 96


@dataclass
class Plan:
    """What to run in a jail, and all that it may see. Each mapping is from a path inside to a path outside."""

    argv: list[str]
    kit_paths: Sequence[str]
    readable: dict[str, Path] = field(default_factory=dict)
    writable: dict[str, Path] = field(default_factory=dict)
    devices: Sequence[str] = ()
    descriptors: Sequence[int] = ()
    """These are numbered from `launcher.FIRST_DESCRIPTOR` inside."""
    tap: bool = False
    """Whether the tap is passed open, as `launcher.TAP_DESCRIPTOR`."""
    huge_pages: bool = False
    shape: Shape | None = None
    """The guest's size, from which the VMM's limits follow."""
    scratch_size: int = 0
    """If not 0, it gets a folder of so many bytes of memory, as `launcher.SCRATCH`."""


class Jail:
    def __init__(self, kit: Kit, tree: cgroups.Tree | None = None) -> None:
        self.kit, self._tree = kit, tree
        self._privileged = launcher.is_privileged()
        self._bwrap = shutil.which("bwrap") or "/usr/bin/bwrap"
        self._spare: _Launcher | None = None

    async def start(self, folder: Path, plan: Plan) -> Cell:
        """Run a plan. The cell outlives the server, which finds it again through `folder`."""
        ready, self._spare = self._spare, None
        if ready is None or not ready.alive():
            ready = self._launcher()
        cell = Cell(folder, ready.pid)
        try:
            message = {
                "argv": self._command(plan, ready.pid, folder / "jail"),
                "furnish": self._furnishing(plan, folder / "jail"),
                "cgroup": self._cgroup_limits(plan, ready.pid, folder),
                "writable": [str(path) for path in plan.writable.values()],
                "limits": self._process_limits(plan),
                "tap": plan.tap,
                "huge_pages": plan.huge_pages,
            }
            with Console.open_for_writing(folder) as console:
                cell.found(await ready.launch(marshal.dumps(message), [console.fileno(), *plan.descriptors]))
            cell.doors = ready.doors()
        except BaseException:
            await cell.destroy()
            raise
        finally:
            ready.close()
        self._spare = self._spare or self._launcher()
        return cell

    async def run(self, folder: Path, plan: Plan) -> tuple[bytes, str]:
        """Run a plan to its end. Returns the last of its output, and why it ended."""
        cell = await self.start(folder, plan)
        try:
            reason = await asyncio.shield(cell.ended)
        finally:
            await cell.destroy()
        return cell.console.tail, reason

    @staticmethod
    async def reopen(cell: Cell) -> None:
        """Give an adopted cell its doors."""
        helper = _Launcher("reopen", [str(cell.pid)])
        try:
            if complaint := await helper.reply():
                raise OperationFailed(f"its network could not be entered: {printable(complaint[-200:])}")
            cell.doors = helper.doors()
        finally:
            helper.close()
            os.waitpid(helper.pid, 0)

    def _launcher(self) -> _Launcher:
        return _Launcher("main", [str(self._tree.root) if self._tree else "", *self.kit.unjailed("/usr/sbin/nft")])

    def close(self) -> None:
        if spare := self._spare:
            self._spare = None
            spare.close()
            os.waitpid(spare.pid, 0)

    def _furnishing(self, plan: Plan, private: Path) -> tuple[str, int, list[str]] | None:
        """A VMM's own uid could not open the host's device nodes without one of the host's groups."""
        nodes = list(plan.devices) if self._privileged else []
        if not (nodes or plan.scratch_size):
            return None
        private.mkdir(exist_ok=True)
        return str(private), plan.scratch_size, nodes

    def _process_limits(self, plan: Plan) -> dict[int, int]:
        limits = dict(_LIMITS)
        if shape := plan.shape:
            sizes = [path.stat().st_size for path in plan.writable.values()]
            limits[resource.RLIMIT_FSIZE] = max(shape.disk_mib << 20, (shape.memory_mib << 20) + _OWN_MEMORY, *sizes)
            if self._privileged:  # it counts all the processes of a uid
                limits[resource.RLIMIT_NPROC] = shape.vcpu + _OWN_THREADS
        return limits

    def _cgroup_limits(self, plan: Plan, pid: int, folder: Path) -> dict[str, str]:
        if not (self._tree and (shape := plan.shape)):
            return {}
        # KVM's tables for the guest are charged to the VMM, and so is what it writes to its scratch folder.
        memory = (shape.memory_mib << 20) * 65 // 64 + plan.scratch_size + _OWN_MEMORY
        limits = self._tree.limits(shape.vcpu + _OWN_CPUS, memory, shape.vcpu + _OWN_THREADS, folder)
        return {str(self._tree.root / launcher.cgroup_for(pid) / name): value for name, value in limits.items()}

    def _command(self, plan: Plan, pid: int, private: Path) -> list[str]:
        argv = [self._bwrap, "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--as-pid-1"]
        # The launcher began a session with no terminal. The VMM stays in it, so it can be killed before it is known.
        argv += ["--hostname", "jail", "--info-fd", str(launcher.INFO_DESCRIPTOR)]
        argv += self.kit.mounts("/usr/bin/setpriv", *plan.kit_paths)
        devices = {path: Path(path) for path in ("/dev/null", "/dev/urandom", *plan.devices)}
        if self._privileged:
            devices |= {path: private / Path(path).name for path in plan.devices}
        if plan.scratch_size:
            argv += ["--bind", f"{private}{launcher.SCRATCH}", launcher.SCRATCH]
        for option, paths in (("--ro-bind", plan.readable), ("--bind", plan.writable), ("--dev-bind", devices)):
            for inside, outside in paths.items():
                argv += [option, str(outside), inside]
        # Folders that bubblewrap makes for itself are closed to all but their owner.
        mounted = ("/usr/lib/x86_64-linux-gnu", "/usr/bin/setpriv", *plan.kit_paths, *plan.readable, *plan.writable)
        folders = {str(folder) for path in (*mounted, *devices) for folder in Path(path).parents}
        argv[1:1] = [word for folder in sorted(folders - {"/"}) for word in ("--dir", folder)]
        argv += ["--remount-ro", "/", "--cap-drop", "ALL"]
        if not self._privileged:
            return [*argv, "--unshare-user", "--uid", "65534", "--gid", "65534", *plan.argv]
        # Bubblewrap stays root until the mounts are made, since the VMM's own uid cannot enter the state folder.
        argv += [word for name in ("SETUID", "SETGID", "SETPCAP") for word in ("--cap-add", f"CAP_{name}")]
        uid = launcher.uid_for(pid)
        argv += ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={uid}", "--inh-caps=-all", "--bounding-set=-all"]
        return [*argv, "--clear-groups", "--no-new-privs", *plan.argv]


class _Launcher:
    def __init__(self, function: str, arguments: list[str]) -> None:
        self._control, control = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._replies, replies = socket.socketpair()
        source = str(Path(__file__).parents[2])
        program = (
            f"import sys; sys.path.append({source!a}); import {launcher.__name__} as m; m.{function}(sys.argv[1:])"
        )
        with control, replies:
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-IS", "-c", program, *arguments],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, (control, replies, replies)[n].fileno(), n) for n in range(3)],
                setsid=True,
                setsigmask=(),
                setsigdef=(signal.SIGPIPE,),
            )
        self._replies.setblocking(False)

    def alive(self) -> bool:
        if os.waitpid(self.pid, os.WNOHANG)[0]:
            self.close()
            return False
        return True

    async def reply(self) -> bytes:
        reply = b""
        while data := await asyncio.get_running_loop().sock_recv(self._replies, 4096):
            reply += data
        return reply

    def doors(self) -> list[socket.socket]:
        doors = [socket.socket(fileno=each) for each in socket.recv_fds(self._control, 16, 2)[1]]
        for door in doors:
            door.set_inheritable(False)
        return doors

    async def launch(self, message: bytes, descriptors: list[int]) -> int:
        """Send the plan, and return the VMM's pid."""
        with suppress(ConnectionError):  # it has failed already, and its reply says why
            socket.send_fds(self._control, [message], descriptors)
        reply = await self.reply()
        if found := re.search(rb'"child-pid": (\d+)', reply):
            return int(found[1])
        reason = printable(reply) or "bubblewrap could not make the jail"
        raise OperationFailed(f"{reason}. `podbay doctor` says how to mend this")

    def close(self) -> None:
        self._control.close()
        self._replies.close()
