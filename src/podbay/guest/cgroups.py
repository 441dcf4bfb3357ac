"""Each command's whole process tree lives in a cgroup of its own, under limits that leave the agent room to answer."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress

from podbay import linux
from podbay.guest.spawn import Attributes
from podbay.linux import write_file

_WORK = "/sys/fs/cgroup"
_MIB = 1024 * 1024

_numbers = itertools.count()
# Making a cgroup costs more than starting a small program does, so empty ones are used again.
_spare: list[Cgroup] = []


def _memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MIB


def _hide_root() -> None:
    """Show commands the cgroup that holds them all as the root, with the agent outside it.

    Docker and its like put containers at the top of whatever tree they see. This way those too are limited, counted
    as work, and frozen for a snapshot.
    """
    linux.mount("cgroup2", _WORK, "cgroup2")
    write_file(f"{_WORK}/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")
    os.mkdir(f"{_WORK}/commands")
    with open(f"{_WORK}/cgroup.procs", "wb", buffering=0) as root:
        write_file(f"{_WORK}/commands/cgroup.procs", "0")
        linux.check(linux.libc.unshare(linux.CLONE_NEWCGROUP), "a cgroup namespace")
        root.write(b"0")
    linux.check(linux.libc.umount2(_WORK.encode(), 0), _WORK)
    linux.mount("cgroup2", _WORK, "cgroup2", linux.MS_NOSUID | linux.MS_NODEV)


def prepare() -> None:
    _hide_root()
    write_file(f"{_WORK}/cgroup.subtree_control", "+cpu +memory +pids")
    with open("/proc/meminfo") as file:
        available = next(int(line.split()[1]) * 1024 for line in file if line.startswith("MemAvailable"))
    write_file(f"{_WORK}/memory.max", str(available - min(available // 8, 48 * _MIB)))
    write_file(f"{_WORK}/pids.max", str(_memory_mib() * 4))
    # When the last of the page cache is being fought over, kill at once. The default is to thrash for minutes.
    write_file("/sys/kernel/mm/lru_gen/min_ttl_ms", "1000")
    _spare.extend(Cgroup() for _ in range(2))


def freeze(frozen: bool) -> None:
    """No member returns to its own code after this, so there is no need to wait until all have stopped."""
    write_file(f"{_WORK}/cgroup.freeze", str(int(frozen)))


def counter(file: str, name: str) -> int:
    with open(os.path.join(_WORK, file), "rb", buffering=0) as counters:
        words = counters.readall().split()
    return int(words[words.index(name.encode()) + 1])


def microseconds() -> int:
    """The processor time of commands and containers. A daemon's housekeeping can be kept out of it."""
    total = 0
    for entry in os.scandir(_WORK):
        if entry.is_dir() and entry.name != linux.BACKGROUND_CGROUP:
            with suppress(OSError):  # it has just been removed
                total += counter(f"{entry.name}/cpu.stat", "usage_usec")
    return total


def take() -> Cgroup:
    try:
        return _spare.pop()
    except IndexError:
        return Cgroup()


class Cgroup:
    def __init__(self) -> None:
        self._path = f"{_WORK}/{next(_numbers)}"
        os.mkdir(self._path)
        # Less than the limit for all commands, so that one can still be started to deal with a fork bomb.
        write_file(f"{self._path}/pids.max", str(_memory_mib() * 3))
        self._folder = os.open(self._path, os.O_RDONLY)
        self._memory = os.open("memory.events", os.O_RDONLY, dir_fd=self._folder)
        self.events = os.open("cgroup.events", os.O_RDONLY, dir_fd=self._folder)
        self.attributes = Attributes(self._folder)
        self._kills = 0
        self._killed = False

    @property
    def empty(self) -> bool:
        return b"populated 0" in os.pread(self.events, 64, 0)

    def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a member for memory since this was last asked."""
        words = os.pread(self._memory, 256, 0).split()
        before, self._kills = self._kills, int(words[words.index(b"oom_kill") + 1])
        return self._kills > before

    def kill(self) -> None:
        self._killed = True
        write_file(f"{self._path}/cgroup.kill", "1")

    def release(self) -> None:
        # Some kernels go on killing whatever is cloned into a cgroup that was once killed.
        if len(_spare) < 8 and not self._killed:
            self.ran_out_of_memory()
            _spare.append(self)
            return
        for descriptor in (self._folder, self._memory, self.events):
            os.close(descriptor)
        with suppress(OSError):
            os.rmdir(self._path)
