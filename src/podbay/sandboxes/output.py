"""The output of a sandbox's commands, kept on the host so that a reader can come late, be slow, or come back.

A command's output is a run of numbered chunks in segment files, each named `<process id>.<its first number>`. All the
commands of a sandbox share one allowance. Past it, the command that holds the most loses its oldest segment.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("<QBI")
_BATCH = 512 * 1024


class Chunk(NamedTuple):
    number: int
    kind: int
    data: bytes


@dataclass
class _Segment:
    path: str
    first: int
    size: int = 0


def _parse(data: bytes) -> Iterator[tuple[Chunk, int]]:
    """Each whole chunk, with the offset of its end."""
    end = 0
    while end + _HEADER.size <= len(data):
        number, kind, length = _HEADER.unpack_from(data, end)
        start, end = end + _HEADER.size, end + _HEADER.size + length
        if end > len(data) or not number:
            return
        yield Chunk(number, kind, data[start:end]), end


class Output:
    def __init__(self, folder: Path, allowance: int) -> None:
        self.folder = folder
        self.segment_size = min(4 * 1024 * 1024, allowance // 8)
        self._allowance = allowance
        self._logs: dict[str, Log] = {}
        self._size = 0
        for path in sorted(folder.glob("*.*"), key=lambda path: int(path.suffix[1:])):
            log = self.log(path.stem)
            log.segments.append(_Segment(str(path), int(path.suffix[1:]), path.stat().st_size))
            self.charge(log, log.segments[-1].size)

    def log(self, process_id: str) -> Log:
        return self._logs.get(process_id) or Log(self, process_id)

    def charge(self, log: Log, size: int) -> None:
        self._logs[log.process_id] = log
        log.size += size
        self._size += size

    def trim(self) -> None:
        while self._size > self._allowance:
            largest = max(self._logs.values(), key=lambda log: log.size)
            self.charge(largest, -largest.drop_oldest())


class Log:
    def __init__(self, output: Output, process_id: str) -> None:
        self.process_id = process_id
        self.segments: list[_Segment] = []
        self.size = 0
        self.last = 0
        """The number of the last chunk that was appended, whether or not it is still kept."""
        self._output = output
        self._file: int | None = None

    def recover(self) -> None:
        """Find where a server that was killed had got to. A chunk that it half wrote is ignored, and comes again."""
        if self.segments:
            segment, end = self.segments[-1], 0
            self.last = segment.first - 1
            for chunk, end in _parse(Path(segment.path).read_bytes()):  # noqa: B007
                self.last = chunk.number
            self._output.charge(self, end - segment.size)
            segment.size = end

    def append(self, kind: int, data: bytes) -> None:
        """Keep a chunk. If the host's disk is full it is lost, and readers are told of the gap."""
        self.last += 1
        try:
            if self._file is None or self.segments[-1].size >= self._output.segment_size:
                self._file = self._begin_segment(self.last)
            written = os.writev(self._file, (_HEADER.pack(self.last, kind, len(data)), data))
        except OSError:
            written = 0
        if written < _HEADER.size + len(data):
            self.close()
            return
        self.segments[-1].size += written
        self._output.charge(self, written)
        self._output.trim()

    def _begin_segment(self, first: int) -> int:
        self.close()
        self._output.folder.mkdir(exist_ok=True)
        path = f"{self._output.folder}/{self.process_id}.{first}"
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self.segments = [*(each for each in self.segments if each.size or each.first < first), _Segment(path, first)]
        return file

    def drop_oldest(self) -> int:
        segment = self.segments.pop(0)
        with suppress(OSError):
            os.unlink(segment.path)
            # An empty segment's name tells the next server how far a running command had got.
            if not self.segments and self._file is not None:
                self._file = self._begin_segment(self.last + 1)
        return segment.size

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


class Reader:
    """Reads a log from after the chunk numbered `position`. It holds nothing open, so it can be dropped at any time."""

    def __init__(self, log: Log, position: int) -> None:
        self.position = position
        self._log = log
        self._segment: _Segment | None = None
        self._offset = 0

    def read(self) -> list[Chunk]:
        """The next chunks that are kept; none at the end. Where their numbers jump, output has been lost."""
        segments = self._log.segments
        for segment, following in zip(segments, [*segments[1:], None], strict=False):
            if following and following.first <= self.position + 1:
                continue
            if segment is not self._segment:
                self._segment, self._offset = segment, 0
            while self._offset < segment.size:
                if chunks := [chunk for chunk in self._batch(segment) if chunk.number > self.position]:
                    self.position = chunks[-1].number
                    return chunks
        return []

    def _batch(self, segment: _Segment) -> list[Chunk]:
        with open(segment.path, "rb", buffering=0) as file:
            parsed = list(_parse(os.pread(file.fileno(), min(_BATCH, segment.size - self._offset), self._offset)))
        self._offset = self._offset + parsed[-1][1] if parsed else segment.size
        return [chunk for chunk, _ in parsed]
