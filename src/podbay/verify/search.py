"""Looks for strings of bytes wherever a guest's state is kept."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import zstandard

from podbay.machine import disk, pages
from podbay.machine.driver import MIB
from podbay.snapshots.chunks import PACK_HEADER

_OVERLAP = 256


def found(needles: dict[str, str], pieces: Iterable[bytes]) -> set[str]:
    """The names of the needles that occur. Values stay out of the result, and so out of any report."""
    sought, tail = {name: needle.encode() for name, needle in needles.items()}, b""
    for piece in pieces:
        text, tail = tail + piece, piece[-_OVERLAP:]
        sought = {name: needle for name, needle in sought.items() if needle not in text}
    return needles.keys() - sought.keys()


def _sparse(file: BinaryIO) -> Iterator[bytes]:
    with file:
        for start, end in disk.extents(file.fileno()):
            for offset in range(start, end, MIB):
                yield os.pread(file.fileno(), min(MIB, end - offset), offset)


def files(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                yield from _sparse(path.open("rb"))


def memory(vmm: int, scratch: Path) -> Iterator[bytes]:
    """Every page that a guest has written since it was restored."""
    return _sparse(pages.written(vmm, scratch).file)


def folder(path: Path) -> Iterator[bytes]:
    """The files in it. SQLite's log comes before its database, since that is the way that rows move."""
    return files(sorted(path.iterdir(), reverse=True))


def packs(path: Path) -> Iterator[bytes]:
    """Every chunk in a snapshot store. A collection may move chunks to a new pack meanwhile, so it looks again."""
    done: set[Path] = set()
    while unread := set(path.iterdir()) - done:
        for pack in unread:
            with suppress(FileNotFoundError):
                yield from compressed(pack, PACK_HEADER)
        done |= unread


def compressed(path: Path, header: bytes = b"") -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(len(header))
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        yield from iter(partial(reader.read, MIB), b"")
