"""Stacks of layers as root file systems, and a step's changes as a new layer."""

from __future__ import annotations

import fcntl
import itertools
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from podbay.guest import disk, layers
from podbay.linux import MS_NOATIME, libc, mount
from podbay.wire import Json
from podbay.worker.reports import call

WORK = "/work"
OUTPUT = f"{WORK}/layer"
Stack = list[list[int]]
"""The start and size of each layer on the input disk, from the bottom up."""

_MNT_DETACH = 2
_FIEMAP, _FLUSH_FIRST, _LAST, _UNWRITTEN = 0xC020660B, 1, 1, 0x800
_MAP, _EXTENT, _EXTENTS_A_CALL = struct.Struct("QQIII4x"), struct.Struct("QQQ16xI12x"), 512

_folders = itertools.count()
_partitions = itertools.count(2)


def prepare() -> None:
    """An overlay cannot write to another, which is what this VM's own root is."""
    os.mkdir(WORK)
    mount(disk.DEVICE, WORK, "ext4", MS_NOATIME)


def new_folder() -> str:
    os.mkdir(folder := f"{WORK}/{next(_folders)}")
    return folder


@cache
def _mounted(start: int, size: int) -> str:
    return layers.mount_layer(next(_partitions), start, size)


class Root:
    """A stack, mounted at `path` with a writable folder `changes` over it."""

    def __init__(self, stack: Stack) -> None:
        self.path, self.changes = new_folder(), new_folder()
        lower = ":".join(_mounted(*place) for place in reversed(stack)) or new_folder()
        options = f"lowerdir={lower},upperdir={self.changes},workdir={new_folder()},redirect_dir=on,xino=on,volatile"
        mount("overlay", self.path, "overlay", MS_NOATIME, options)
        self._scaffolding: dict[str, tuple[int, ...]] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Paths and links mean what they would to a program in it. Nothing can be imported or run meanwhile."""
        outside = os.open("/", os.O_RDONLY)
        try:
            os.chroot(self.path)
            os.chdir("/")
            yield
        finally:
            os.fchdir(outside)
            os.chroot(".")
            os.close(outside)

    def mark_scaffolding(self) -> None:
        """All that has been changed so far is only for the step's use, and stays out of its layer if left alone."""
        for folder, folders, files in os.walk(self.changes, topdown=False):
            self._scaffolding |= {(path := f"{folder}/{name}"): _mark(path) for name in files + folders}

    def as_layer(self) -> Json:
        libc.umount2(self.path.encode(), _MNT_DETACH)
        for path, mark in self._scaffolding.items():
            with suppress(OSError):  # it has gone, or it is a folder that the step has put something in
                if _mark(path) == mark:
                    (os.rmdir if os.path.isdir(path) else os.unlink)(path)
        return layer_of(self.changes)


def _mark(path: str) -> tuple[int, ...]:
    status = os.lstat(path)
    contents = () if os.path.isdir(path) else (status.st_size, status.st_ctime_ns)
    return status.st_ino, status.st_mode, status.st_uid, status.st_gid, *contents


def layer_of(folder: str) -> Json:
    if not os.listdir(folder):
        return {"size": 0, "extents": []}
    call("mkfs.erofs", "--quiet", "--preserve-mtime", OUTPUT, folder)
    return locate_output()


def locate_output() -> Json:
    """Where on the disk the layer's bytes are. The host copies them from there, far faster than they could be sent."""
    extents, position, flags = [], 0, 0
    with open(OUTPUT, "rb") as file:
        while not flags & _LAST:
            buffer = bytearray(_MAP.pack(position, 2**62, _FLUSH_FIRST, 0, _EXTENTS_A_CALL))
            buffer += bytes(_EXTENT.size * _EXTENTS_A_CALL)
            fcntl.ioctl(file, _FIEMAP, buffer)
            flags = _LAST
            for number in range(_MAP.unpack_from(buffer)[3]):
                offset, place, length, flags = _EXTENT.unpack_from(buffer, _MAP.size + number * _EXTENT.size)
                if not flags & _UNWRITTEN:
                    extents.append((offset, length, place))
                position = offset + length
        return {"size": os.fstat(file.fileno()).st_size, "extents": extents}
