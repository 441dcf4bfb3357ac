"""A sandbox's writable disk: a sparse raw file, which every VMM can use. The host never mounts one."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from podbay.machine.driver import MIB
from podbay.machine.kit import Kit

# With meta_bg a file system can grow to any size while it is mounted. A hole reads as zeros, so none are written.
_FORMAT = ("-q", "-b4096", "-i16384", "-I256", "-m0", "-Jsize=16", "-Eassume_storage_prezeroed=1,nodiscard")
_FEATURES = "-Ohas_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize,meta_bg,^resize_inode"


async def format_disk(kit: Kit, folder: Path, size_mib: int) -> None:
    with (folder / "disk").open("wb") as disk:
        disk.truncate(size_mib * MIB)
    await kit.run(["/usr/sbin/mke2fs", *_FORMAT, _FEATURES, "/out/disk"], folder)


def extents(descriptor: int) -> Iterator[tuple[int, int]]:
    """The start and end of each part of a file that is not a hole."""
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end


def copy_sparse(source: Path, target: Path) -> None:
    with source.open("rb") as reader, target.open("wb") as writer:
        writer.truncate(os.fstat(reader.fileno()).st_size)
        for start, end in extents(reader.fileno()):
            writer.seek(start)
            while start < end:
                start += os.sendfile(writer.fileno(), reader.fileno(), start, end - start)
