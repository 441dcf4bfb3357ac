"""Lists every path at which the sandbox may differ from its template, from the overlay's upper layer."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from podbay import wire
from podbay.guest import boot
from podbay.guest.link import Stream
from podbay.wire import Json


def inventory(stream: Stream, request: Json) -> Json:
    """Send a line of JSON for each path, with a mark of what is there now and of what the template has."""
    upper, lower = f"/proc/self/fd/{boot.hidden['disk']}/files", f"/proc/self/fd/{boot.hidden['image']}"
    batch = bytearray()
    for path, now in _candidates(upper, lower):
        batch += wire.to_note({"path": path, "now": now, "template": _mark(lower + path)}) + b"\n"
        if len(batch) > wire.MAX_PAYLOAD // 2:
            stream.send(wire.DATA, bytes(batch))
            batch.clear()
    stream.send(wire.DATA, bytes(batch))
    return {}


def _candidates(upper: str, lower: str) -> Iterator[tuple[str, str | None]]:
    """Where a path comes twice, the later is right."""
    for path in _below(upper, ""):
        now = _mark(upper + path)
        yield path, now
        markers: list[str] = []
        if is_folder := now and now.startswith("d"):
            with suppress(FileNotFoundError):
                markers = os.listxattr(upper + path)
        # These hide all that the template has below them, without a whiteout for each.
        if not is_folder or "trusted.overlay.opaque" in markers or "trusted.overlay.redirect" in markers:
            yield from ((each, None) for each in _below(lower, path))
        if "trusted.overlay.redirect" in markers:
            yield from ((each, _mark(each)) for each in _below("", path))


def _below(root: str, top: str) -> Iterator[str]:
    pending = [top] if not top or (_mark(root + top) or "").startswith("d") else []
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            for entry in list(os.scandir(f"{root}{folder}/")):
                yield (path := f"{folder}/{entry.name}")
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)


def _mark(path: str) -> str | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISCHR(status.st_mode) and not status.st_rdev:  # a whiteout
        return None
    mark = f"{stat.filemode(status.st_mode)} {status.st_uid} {status.st_gid}"
    return mark if mark[0] == "d" else f"{mark} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
