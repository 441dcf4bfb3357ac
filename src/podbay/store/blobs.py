"""Immutable strings of bytes, by name. The methods block, so they are called from threads."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from podbay.linux import sync_path


class Blobs(Protocol):
    def put(self, name: str, data: bytes) -> None:
        """When this returns the blob would survive a power cut. Until then nothing refers to it."""

    def get(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Parts of a blob, each given by its offset and length. Raises FileNotFoundError."""

    def delete(self, name: str) -> None: ...

    def sizes(self) -> dict[str, int]: ...

    def room(self) -> tuple[int, int]:
        """The bytes that are free, and the bytes that there are in all."""


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder

    def put(self, name: str, data: bytes) -> None:
        try:
            with (self._folder / name).open("xb") as file:
                file.write(data)
                file.flush()
                os.fdatasync(file.fileno())
            sync_path(self._folder)
        except OSError:
            self.delete(name)
            raise

    def get(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        with (self._folder / name).open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, offset) for offset, length in ranges]

    def delete(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                sizes[entry.name] = entry.stat().st_size
        return sizes

    def room(self) -> tuple[int, int]:
        usage = shutil.disk_usage(self._folder)
        return usage.free, usage.total
