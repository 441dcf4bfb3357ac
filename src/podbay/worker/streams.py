"""Stretches of the input disk as files, and their decompression."""

from __future__ import annotations

import bz2
import ctypes
import gzip
import io
import lzma
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, cast

from podbay.guest import layers
from podbay.worker.reports import Failed

PIECE = 1024 * 1024
# Loaded now: later the root may be an image's.
_zstd = ctypes.CDLL("libzstd.so.1")
_zstd.ZSTD_createDStream.restype = ctypes.c_void_p
_zstd.ZSTD_decompressStream.restype = ctypes.c_ssize_t


class _Stretch(io.FileIO):
    left = 0

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(memoryview(buffer)[: self.left]) or 0
        self.left -= count
        return count


def open_input(start: int, size: int) -> io.BufferedReader:
    stretch = _Stretch(layers.DEVICE)
    stretch.seek(start)
    stretch.left = size
    return io.BufferedReader(stretch, PIECE)


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


class _Zstandard(io.RawIOBase):
    """The kit has zstd's library, but neither its program nor a module."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source, self._state = source, ctypes.c_void_p(_zstd.ZSTD_createDStream())
        self._packed, self._input, self._unfinished = b"", _Buffer(), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        output = _Buffer(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer))
        while not output.position:
            if self._input.position == self._input.size:
                self._packed = self._source.read(PIECE)
                self._input = _Buffer(ctypes.cast(ctypes.c_char_p(self._packed), ctypes.c_void_p), len(self._packed))
                if not (self._packed or self._unfinished):
                    break
            hint = _zstd.ZSTD_decompressStream(self._state, ctypes.byref(output), ctypes.byref(self._input))
            if hint < 0 or not (self._packed or output.position):
                raise Failed("the zstd data is damaged")
            self._unfinished = hint > 0
        return int(output.position)


def decompressed(file: io.BufferedReader) -> IO[bytes]:
    """By what it holds, since media types and file names are often wrong."""
    head = file.peek(6)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return io.BufferedReader(_Zstandard(file), PIECE)
    if head.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if head.startswith(b"BZh"):
        return bz2.BZ2File(file)
    return lzma.LZMAFile(file) if head.startswith(b"\xfd7zXZ\0") else file


def feed(source: IO[bytes], commands: Sequence[tuple[Sequence[str], IO[bytes]]]) -> bool:
    """Give each program all of `source`, with its output going to its file. Returns whether all succeeded."""
    children = [
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0, pipesize=PIECE)
        for argv, output in commands
    ]
    try:
        while data := source.read(PIECE):
            for child in children:
                assert child.stdin
                with suppress(BrokenPipeError):  # it has failed, or has met the archive's end
                    child.stdin.write(data)
    finally:
        for child in children:
            child.communicate()
    return not any(child.returncode for child in children)
