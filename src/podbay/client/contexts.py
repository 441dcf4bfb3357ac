"""What a build takes from this machine: a folder less its ignored files, or one archive."""

from __future__ import annotations

import codecs
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from podbay.dockerfile.context import Entry, fingerprint
from podbay.dockerfile.patterns import Ignored
from podbay.errors import InvalidRequest


class Bundle(NamedTuple):
    id: str
    """The server knows it by this once it has it."""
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

    return _of_folder(path, Ignored(())) if path.is_dir() else Bundle(_digest(str(path)), pack)


def _digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(256 * 1024):
            total.update(data)
    return total.hexdigest()


def _of_folder(folder: Path, ignored: Ignored) -> Bundle:
    entries, pending = [], [(str(folder), "")]
    while pending:
        parent, prefix = pending.pop()
        for found in sorted(os.scandir(parent), key=lambda each: each.name):
            path, is_folder = prefix + found.name, found.is_dir(follow_symlinks=False)
            left_out = path in ignored
            if is_folder and (not left_out or ignored.spares_some_of(path)):
                pending.append((found.path, f"{path}/"))
            if not left_out and (entry := _entry(path, found)):
                entries.append(entry)
    return Bundle(fingerprint(entries), lambda: _pack(folder, entries))


def _entry(path: str, found: os.DirEntry[str]) -> Entry | None:
    """Sockets, pipes and devices are left out. Windows has no modes to speak of."""
    status = found.stat(follow_symlinks=False)
    mode, time = 0o755 if os.name == "nt" else stat.S_IMODE(status.st_mode), max(0, int(status.st_mtime))
    if found.is_symlink():
        return Entry(path, "link", 0o777, os.readlink(found.path), 0, time)
    if found.is_dir():
        return Entry(path, "folder", mode, "", 0, time)
    return Entry(path, "file", mode, _digest(found.path), status.st_size, time) if found.is_file() else None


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
