"""What a build has printed, in bounded space and safe to show in a terminal."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

_MOST_LINES, _MOST_CHARACTERS, _LONGEST_LINE, _TAIL = 100_000, 16 * 1024 * 1024, 4096, 30
_UNPRINTABLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Line(NamedTuple):
    time: float
    step: str
    text: str


def plain(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


class Log:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.step = ""
        self.tail = deque[str](maxlen=_TAIL)
        """The last of the current step's output."""
        self._partial, self._size, self._ended = "", 0, False
        self._changed = asyncio.Event()

    @classmethod
    def load(cls, path: Path) -> Self:
        log = cls()
        with suppress(OSError, ValueError):
            log.lines = [Line(*each) for each in json.loads(path.read_bytes())["lines"]]
        log._ended = True
        return log

    def save(self, path: Path) -> None:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps({"format": 1, "lines": self.lines}))

    def begin(self, step: str, title: str) -> None:
        self.flush()
        self.step = step
        self.tail.clear()
        self.say(title)

    def say(self, text: str) -> None:
        """The builder's own words, which are never dropped."""
        self.lines.append(Line(time.time(), self.step, plain(text)))
        self._notify()

    def output(self, text: str) -> None:
        *lines, self._partial = (self._partial + text).split("\n")
        while len(self._partial) > _LONGEST_LINE:
            lines.append(self._partial[:_LONGEST_LINE])
            self._partial = self._partial[_LONGEST_LINE:]
        for line in lines:
            # A progress bar draws over itself, and only its last state is of use.
            self.tail.append(line := plain(line.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE]))
            if self._size < _MOST_CHARACTERS:
                self._size += max(len(line), _MOST_CHARACTERS // _MOST_LINES)
                self.say(f"  {line}" if self._size < _MOST_CHARACTERS else "the rest of the build's output is left out")

    def flush(self) -> None:
        if self._partial:
            self.output("\n")

    def end(self) -> None:
        self._ended = True
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def follow(self, position: int) -> AsyncIterator[list[Line]]:
        while position < len(self.lines) or not self._ended:
            if batch := self.lines[position : position + 1000]:
                position += len(batch)
                yield batch
            else:
                await self._changed.wait()
