"""Cuts output of any length down to what a model can afford to read."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def readable(data: bytes) -> str:
    """As it would look on a terminal: no colours, and only the last state of a progress bar."""
    lines = _ESCAPES.sub("", data.decode(errors="replace")).split("\n")
    return _CONTROLS.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def _boundary(data: bytes, at: int) -> int:
    """The start of the character that a byte is part of."""
    return next((start for start in range(at, max(at - 4, 0), -1) if data[start] & 0xC0 != 0x80), at)


class Excerpt:
    """The two ends of a stream, from `start` on, in flat memory. Errors are mostly at the end, so that gets more."""

    def __init__(self, budget: int, start: int = 0, *, ending: bool = True) -> None:
        self.size = 0
        """Of the whole stream so far."""
        self._budget, self._start = budget, start
        self._head_size = budget // 3 if ending else budget
        self._head = self._tail = b""

    def add(self, data: bytes) -> None:
        wanted = data[max(0, self._start - self.size) :]
        self.size += len(data)
        self._head += wanted[: self._budget + 1 - len(self._head)]
        self._tail = (self._tail + wanted)[-self._budget :]

    def text(self, hint: Callable[[int], str] = lambda _: "") -> str:
        """`hint` says how to read on from a position in the stream."""
        if len(self._head) <= self._budget:
            return readable(self._head)
        head = self._head[: _boundary(self._head, self._head_size)]
        tail = self._tail[self._head_size :].lstrip(bytes(range(0x80, 0xC0)))
        # Whole lines, unless that would cost more than half of a part.
        head = head[: head.rfind(b"\n", len(head) // 2) + 1] or head
        tail = tail[tail.find(b"\n", 0, len(tail) // 2) + 1 :]
        resume = self._start + len(head)
        gap = f"[{self.size - resume - len(tail)} bytes left out{hint(resume)}]"
        return paragraphs(readable(head), gap, readable(tail))


def clip(text: str, budget: int) -> str:
    excerpt = Excerpt(budget)
    excerpt.add(text.encode(errors="replace"))
    return excerpt.text()


def paragraphs(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)


def listing(lines: Sequence[str], budget: int) -> str:
    """The first that fit. Each may be a guest's, so none can pass for two."""
    kept = []
    for line in lines:
        line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
        if (budget := budget - len(line.encode()) - 1) < 0:
            break
        kept.append(line)
    return paragraphs(*kept, f"[and {len(lines) - len(kept)} more]" * (len(kept) < len(lines)))
