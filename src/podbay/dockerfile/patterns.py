"""Wildcards in paths, and the rules of a `.dockerignore`."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence


def clean(path: str) -> str:
    """Relative to the top, which `..` cannot leave. The top itself is the empty string."""
    return posixpath.normpath("/" + path.lstrip("/")).lstrip("/")


def is_wild(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def part_matcher(pattern: str) -> Callable[[str], object]:
    """For one name. Unlike in `fnmatch`, ^ negates a class and a backslash escapes."""
    plain = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], pattern)
    return re.compile(fnmatch.translate(plain.replace("[^", "[!"))).match


class Pattern:
    """`**` stands for any number of folders."""

    def __init__(self, text: str) -> None:
        # Docker also lets **.log match at any depth.
        parts = re.sub(r"(^|/)\*\*(?=[^/*])", r"\1**/*", clean(text)).split("/")
        self._parts = [None if part == "**" else part_matcher(part) for part in parts]

    def _walk(self, names: Sequence[str]) -> tuple[bool, bool]:
        """Whether it matches the path or a folder above it, and whether it might match something below."""
        end, states = len(self._parts), {0}
        for name in names:
            following = set()
            for state in states:
                while state < end and self._parts[state] is None:
                    following |= {state, state + 1}
                    state += 1
                if state < end and (part := self._parts[state]) and part(name):
                    following.add(state + 1)
            if end in following or not following:
                return bool(following), bool(following)
            states = following
        return False, True

    def covers(self, path: str) -> bool:
        return self._walk(path.split("/"))[0]

    def reaches_into(self, folder: str) -> bool:
        return self._walk(folder.split("/"))[1]


class Ignored:
    """The last line that matches a path decides. One that starts with ! brings it back."""

    def __init__(self, lines: Iterable[str]) -> None:
        texts = [text for line in lines if not line.startswith("#") and (text := line.strip())]
        self._rules = [(text.startswith("!"), Pattern(text.removeprefix("!").strip())) for text in reversed(texts)]

    def __contains__(self, path: str) -> bool:
        return next((not brings_back for brings_back, pattern in self._rules if pattern.covers(path)), False)

    def spares_some_of(self, folder: str) -> bool:
        return any(brings_back and pattern.reaches_into(folder) for brings_back, pattern in self._rules)
