"""The bytes of a volume's files: one plain file on the host for each, named by its number.

The index has the say on a file's length. A death between the two writes can leave the host's file longer or shorter
than that, so what is missing reads as zeros, and what is left over is cut off before it could come into view.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from podbay.linux import sync_path
from podbay.machine.disk import copy_sparse, put


def read(file: BinaryIO, offset: int, length: int) -> bytes:
    return os.pread(file.fileno(), length, offset).ljust(length, b"\0")


class Contents:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._folder = folder

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number:d}"

    def open(self, number: int) -> BinaryIO:
        try:
            return open(self._path(number), "rb", buffering=0)
        except FileNotFoundError:  # it has never been written to
            return open(os.devnull, "rb", buffering=0)

    def write(self, number: int, size: int, offset: int, data: bytes | memoryview) -> None:
        """Write to a file that has `size` bytes so far."""
        if offset > size:
            self.cut(number, size)
        descriptor = os.open(self._path(number), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            put([(offset, memoryview(data))], descriptor)
        finally:
            os.close(descriptor)

    def cut(self, number: int, size: int) -> None:
        with suppress(FileNotFoundError):
            os.truncate(self._path(number), size)

    def sync(self, number: int) -> None:
        with suppress(FileNotFoundError):
            sync_path(self._path(number))
            sync_path(self._folder)

    def numbers(self) -> set[int]:
        return set(map(int, os.listdir(self._folder)))

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(0o700)
        for number in self.numbers():
            (target := folder / str(number)).touch(0o600)
            copy_sparse(Path(self._path(number)), target)

    def remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            with suppress(FileNotFoundError):
                os.unlink(self._path(number))
