"""What a build takes from this machine: a folder less its ignored files, or one archive."""

from __future__ import annotations

import codecs
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from podbay.dockerfile.context import Entry, fingerprint
from podbay.dockerfile.patterns import Ignored
from podbay.errors import InvalidRequest

# File systems keep time coarsely, so a file this new could change again and look the same.
_SETTLING_SECONDS = 3


class Bundle(NamedTuple):
    stamp: str | None
    """Stands for these very files for as long as none is touched. It takes no reading of them."""
    identify: Callable[[], str]
    """By their contents, as the server does."""
    pack: Callable[[], Iterator[bytes]]


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def find_dockerfile(folder: Path) -> Path:
    for name in ("Dockerfile", "dockerfile", "Containerfile"):
        if (folder / name).is_file():
            return folder / name
    raise InvalidRequest(f"{folder} has no Dockerfile" if folder.is_dir() else f"{folder} is not a folder")


def of_context(folder: Path, dockerfile: Path | None) -> Bundle:
    candidates = [*([Path(f"{dockerfile}.dockerignore")] if dockerfile else []), folder / ".dockerignore"]
    rules = next((read_text(path) for path in candidates if path.is_file()), "")
    return _of_folder(folder, Ignored(rules.splitlines()))


def of_image(path: Path) -> Bundle:
    def pack() -> Iterator[bytes]:
        from podbay.client import archive

        return archive.pieces(path)

    return (
        _of_folder(path, Ignored(()))
        if path.is_dir()
        else Bundle(_stamp(path, [("", path.stat())]), lambda: _digest(str(path)), pack)
    )


def _digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(256 * 1024):
            total.update(data)
    return total.hexdigest()


def _stamp(top: Path, found: list[tuple[str, os.stat_result]]) -> str | None:
    """No program can change a file and keep its ctime, except on Windows, where that is the time of creation."""
    if os.name == "nt" or any(status.st_ctime > time.time() - _SETTLING_SECONDS for _, status in found):
        return None
    marks = [(path, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in found]
    return f"stamp-{hashlib.sha256(ascii([os.uname().nodename, os.path.abspath(top), marks]).encode()).hexdigest()}"


def _of_folder(folder: Path, ignored: Ignored) -> Bundle:
    found, pending = [], [(str(folder), "")]
    while pending:
        parent, prefix = pending.pop()
        for each in sorted(os.scandir(parent), key=lambda each: each.name):
            left_out = (path := prefix + each.name) in ignored
            if each.is_dir(follow_symlinks=False) and (not left_out or ignored.spares_some_of(path)):
                pending.append((each.path, f"{path}/"))
            if not left_out:
                found.append((path, each.stat(follow_symlinks=False)))

    @cache
    def entries() -> list[Entry]:
        return [entry for path, status in found if (entry := _entry(f"{folder}/{path}", path, status))]

    return Bundle(_stamp(folder, found), lambda: fingerprint(entries()), lambda: _pack(folder, entries()))


def _entry(place: str, path: str, status: os.stat_result) -> Entry | None:
    """Sockets, pipes and devices are left out. Windows has no modes to speak of."""
    mode, modified = 0o755 if os.name == "nt" else stat.S_IMODE(status.st_mode), max(0, int(status.st_mtime))
    if stat.S_ISLNK(status.st_mode):
        return Entry(path, "link", 0o777, os.readlink(place), 0, modified)
    if stat.S_ISDIR(status.st_mode):
        return Entry(path, "folder", mode, "", 0, modified)
    return Entry(path, "file", mode, _digest(place), status.st_size, modified) if stat.S_ISREG(status.st_mode) else None


def _pack(folder: Path, entries: list[Entry]) -> Iterator[bytes]:
    from podbay.client import archive

    batch = bytearray()
    for entry in entries:
        batch += entry.tar_header()
        for piece in archive.pieces(folder / entry.path, entry.size) if entry.kind == "file" else [b""]:
            batch += piece
            if len(batch) >= archive.PIECE:
                yield bytes(batch)
                batch.clear()
        batch += bytes(-entry.size % 512)
    yield bytes(batch) + bytes(1024)
