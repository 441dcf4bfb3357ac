"""Bounds on what a VMM takes from the host, through cgroup v2. They apply only in a cgroup that was given to Podbay."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from podbay.errors import FailedPrecondition
from podbay.machine.launcher import cgroup_for

CONTROLLERS = ("memory", "cpu", "pids", "io")
_MOUNT = Path("/sys/fs/cgroup")
_SERVER = "server"
_PERIOD = 100_000


@dataclass(frozen=True)
class Policy:
    cgroup: str | None = None
    disk_mib_per_second: int = 1000
    disk_operations_per_second: int = 50_000


def _current(pid: int | str) -> Path | None:
    with suppress(FileNotFoundError, ProcessLookupError):
        found = re.search(r"^0::/(.*)$", Path(f"/proc/{pid}/cgroup").read_text(), re.MULTILINE)
        if found and (_MOUNT / "cgroup.controllers").exists():
            return _MOUNT / found[1]
    return None


def delegated(policy: Policy) -> Path | None:
    """The cgroup that the operator names, or the server's own if systemd has marked it as delegated."""
    if policy.cgroup:
        return _MOUNT / policy.cgroup
    if own := _current("self"):
        own = own.parent if own.name == _SERVER else own
        for mark in ("user.delegate", "trusted.delegate"):
            with suppress(OSError):
                if os.getxattr(own, mark) == b"1" and os.access(own, os.W_OK):
                    return own
    return None


def controllers(root: Path) -> list[str]:
    try:
        offered = (root / "cgroup.controllers").read_text().split()
    except OSError as error:
        raise FailedPrecondition(f"jail.cgroup is not a cgroup of version 2: {error}") from None
    return [name for name in CONTROLLERS if name in offered]


class Tree:
    """A delegated cgroup, with a child for each VMM."""

    def __init__(self, root: Path, policy: Policy) -> None:
        self.root, self._policy = root, policy
        self._controllers = controllers(root)

    @classmethod
    def claim(cls, policy: Policy) -> Self | None:
        if (root := delegated(policy)) is None:
            return None
        tree = cls(root, policy)
        try:
            # A cgroup that shares out resources may hold no processes itself.
            if _current("self") == root != _MOUNT:
                (root / _SERVER).mkdir(exist_ok=True)
                for pid in (root / "cgroup.procs").read_text().split():
                    with suppress(ProcessLookupError):
                        (root / _SERVER / "cgroup.procs").write_text(pid)
            (root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in tree._controllers))
        except OSError as error:
            raise FailedPrecondition(f"the cgroup {root} cannot be used to limit VMs: {error}") from None
        return tree

    def limits(self, cpus: int, memory: int, threads: int, folder: Path) -> dict[str, str]:
        """What to write to which file of a VMM's cgroup. The VMM's disk is in `folder`."""
        limits = {"memory.max": str(memory), "cpu.max": f"{cpus * _PERIOD} {_PERIOD}", "pids.max": str(threads)}
        if (self.root / "memory.swap.max").exists():
            limits["memory.swap.max"] = "0"
        if device := _whole_disk(folder):
            rate, operations = self._policy.disk_mib_per_second << 20, self._policy.disk_operations_per_second
            limits["io.max"] = f"{device} rbps={rate} wbps={rate} riops={operations} wiops={operations}"
        return {name: value for name, value in limits.items() if name.partition(".")[0] in self._controllers}


def of(warden: int) -> Path | None:
    """The cgroup that a jail has to itself, if it has one."""
    return group if (group := _current(warden)) and group.name == cgroup_for(warden) else None


def _whole_disk(folder: Path) -> str | None:
    """The number of the block device under a folder. I/O is throttled on disks, not on their partitions."""
    number = folder.stat().st_dev
    if not os.major(number):  # btrfs makes up its numbers, but its mount names a device
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        sources = {Path(target): source for source, target, *_ in mounts}
        source = next((sources[each] for each in (folder, *folder.parents) if each in sources), "")
        number = os.stat(source).st_rdev if source.startswith("/dev/") and os.path.exists(source) else 0
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    device = device.parent if (device / "partition").exists() else device
    return (device / "dev").read_text().strip() if (device / "dev").exists() else None
