"""The table of contents of a build's files, and what a `COPY` picks from it."""

from __future__ import annotations

import hashlib
import posixpath
from bisect import bisect_left
from collections.abc import Iterable
from typing import Literal, NamedTuple

from podbay.dockerfile import patterns
from podbay.errors import InvalidRequest

MOST_ENTRIES = 500_000
_MOST_LINKS = 40


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "link"]
    mode: int
    content: str
    """A file's SHA-256, or a link's target."""
    size: int = 0
    modified: int = 0
    offset: int = 0
    """Where a file's bytes are, in the archive."""

    def tar_header(self) -> bytes:
        import tarfile  # only for a build that has something to send

        member = tarfile.TarInfo(self.path)
        member.type = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}[self.kind]
        member.mode, member.size, member.mtime = self.mode, self.size, self.modified
        member.linkname = self.content if self.kind == "link" else ""
        return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def fingerprint(entries: Iterable[Entry]) -> str:
    """Owners and times are left out, so that a fresh checkout is the same context."""
    lines = sorted(f"{entry.path}\0{entry.kind}\0{entry.mode}\0{entry.content}\0" for entry in entries)
    return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


class Context:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = {entry.path: entry for entry in entries}
        for path in [*self.entries, "-"]:
            while path and (path := path.rpartition("/")[0]) not in self.entries:
                self.entries[path] = Entry(path, "folder", 0o755, "")
        self._paths, self._names = sorted(self.entries), dict[str, list[str]]()
        for folder, _, name in (path.rpartition("/") for path in self._paths[1:]):
            self._names.setdefault(folder, []).append(name)

    def find(self, path: str, *, follow: bool = True) -> Entry | None:
        """Links are followed as if the context were the root."""
        pending, here, links = path.split("/")[::-1], "", 0
        while pending:
            entry = self.entries.get(patterns.clean(f"{here}/{pending.pop()}"))
            if entry is None or links > _MOST_LINKS:
                return None
            if entry.kind == "link" and (pending or follow):
                here, links = "" if entry.content.startswith("/") else here, links + 1
                pending += entry.content.split("/")[::-1]
            else:
                here = entry.path
        return self.entries[here]

    def matches(self, pattern: str) -> list[str]:
        """The paths that a source stands for. A name that is there is taken as it is, even if it has a wildcard."""
        pattern = patterns.clean(pattern)
        if self.find(pattern, follow=False):
            return [pattern]
        found, looked_at = [""], 0
        for part in pattern.split("/"):
            fits, parents, found = patterns.part_matcher(part), found, []
            for parent in parents:
                names = self._names.get(folder.path, []) if (folder := self.find(parent)) else []
                if (looked_at := looked_at + len(names)) > MOST_ENTRIES:  # links can lead round and round
                    raise InvalidRequest(f"{pattern[:200]} has more than {MOST_ENTRIES} paths to look at")
                found += [posixpath.join(parent, name) for name in names if fits(name)]
        return found

    def below(self, folder: Entry) -> list[Entry]:
        """All that is in a folder, with paths that start there."""
        if not folder.path:
            return [self.entries[path] for path in self._paths[1:]]
        first, last = (bisect_left(self._paths, folder.path + mark) for mark in "/0")
        return [self.entries[path]._replace(path=path[len(folder.path) + 1 :]) for path in self._paths[first:last]]
