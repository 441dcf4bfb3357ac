"""A sandbox's writable disk: a sparse raw file, which every VMM can use. The host never mounts one."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from podbay.machine.driver import MIB, Changes, Extent, Pieces
from podbay.machine.kit import Kit

_PAGE = 4096
# With meta_bg a file system can grow to any size while it is mounted. A hole reads as zeros, so none are written.
_FORMAT = ("-q", "-b4096", "-i16384", "-I256", "-m0", "-Jsize=16", "-Eassume_storage_prezeroed=1,nodiscard")
_FEATURES = "-Ohas_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize,meta_bg,^resize_inode"


def blank(path: Path, size_mib: int) -> None:
    with path.open("wb") as disk:
        disk.truncate(size_mib * MIB)


async def format_disk(kit: Kit, folder: Path, size_mib: int) -> None:
    blank(folder / "disk", size_mib)
    await kit.run(["/usr/sbin/mke2fs", *_FORMAT, _FEATURES, "/out/disk"], folder)


def extents(descriptor: int, start: int = 0, stop: int = 2**63) -> Iterator[tuple[int, int]]:
    """The start and end of each part of a file that is not a hole."""
    end = start
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        if start >= stop:
            return
        end = min(stop, os.lseek(descriptor, start, os.SEEK_HOLE))
        yield start, end


def copy_data(source: int, target: int, first: int = 0, stop: int = 2**63) -> None:
    """Copy to the same offsets, leaving out holes. A file system with reflinks shares the blocks instead."""
    neighbours = os.fstat(source).st_dev == os.fstat(target).st_dev
    for start, end in extents(source, first, stop):
        os.lseek(target, start, os.SEEK_SET)
        while start < end:
            size = end - start
            copied = (
                os.copy_file_range(source, target, size, start)
                if neighbours
                else os.sendfile(target, source, start, size)
            )
            start += copied or size


def put(pieces: Pieces, target: int, start: int = 0) -> None:
    for offset, data in pieces:
        while data:
            written = os.pwrite(target, data, start + offset)
            offset, data = offset + written, data[written:]


def copy_sparse(source: Path, target: Path) -> None:
    with source.open("rb") as reader, target.open("wb") as writer:
        writer.truncate(os.fstat(reader.fileno()).st_size)
        copy_data(reader.fileno(), writer.fileno())


def contents(path: Path, also: Path | None = None) -> Changes:
    """All of a sparse file, as changes to an empty one or to the file `also`."""
    pages: list[tuple[int, int]] = []
    for each in filter(None, (path, also)):
        with each.open("rb") as file:
            pages += [(start & -_PAGE, -(-end & -_PAGE)) for start, end in extents(file.fileno())]
    merged: list[Extent] = []
    for start, end in sorted(pages):
        if merged and start <= (reached := merged[-1].offset + merged[-1].length):
            start, end = merged.pop().offset, max(end, reached)
        merged.append(Extent(start, end - start, start))
    return Changes(merged, path.open("rb", buffering=0))
