"""Reading and editing a file's text, whatever its line endings."""

from __future__ import annotations

import re

from podbay.errors import InvalidRequest

_LONGEST_LINE = 2000


def page(data: bytes, first: int, count: int | None, budget: int) -> str:
    """Numbered lines, as many as fit."""
    lines = data.decode("utf-8-sig", errors="replace").split("\n")
    if not lines[-1]:
        lines.pop()
    if first > len(lines):
        return f"[the file has {len(lines)} lines]"
    shown: list[str] = []
    longest = min(_LONGEST_LINE, budget // 4)
    for number in range(first, min(len(lines) + 1, first + (count or len(lines)))):
        line = lines[number - 1].removesuffix("\r")
        cut = f" [{len(line) - longest} more characters]" if len(line) > longest else ""
        line = f"{number}\t{line[:longest]}{cut}"
        if (budget := budget - len(line.encode()) - 1) < 0 and shown:
            break
        shown.append(line)
    if (following := first + len(shown)) <= len(lines):
        shown.append(f"[the file has {len(lines)} lines; read on with line={following}]")
    return "\n".join(shown)


def replace(data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """Returns the new contents and how many places changed. Every other byte stays as it was, UTF-8 or not."""
    if not old:
        raise InvalidRequest("old_text is empty; write_file makes a new file")
    # `page` hides the CR of a CRLF, so the model cannot know which to send.
    pattern = re.compile(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", old.encode()))))
    ending = b"\r\n" if 2 * data.count(b"\r\n") > data.count(b"\n") else b"\n"
    replacement = ending.join(re.split(rb"\r?\n", new.encode()))
    if not (first := pattern.search(data)):
        raise InvalidRequest("old_text is not in the file; it has to match exactly, indentation included")
    # From within the first match, so that one which overlaps it counts too.
    if not everywhere and pattern.search(data, first.start() + 1 + first[0].startswith(b"\r\n")):
        raise InvalidRequest("old_text is in the file more than once; add lines around it, or set replace_all")
    return pattern.subn(lambda _: replacement, data)
