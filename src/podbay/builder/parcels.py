"""The files that one step takes from an upload, as a tar archive of the host's own making."""

from __future__ import annotations

import hashlib
import os
import posixpath
import tarfile
import time

from podbay.builder.stages import Input
from podbay.builder.uploads import Upload
from podbay.builder.workshop import Workshop
from podbay.dockerfile.context import MOST_ENTRIES, Entry, fingerprint
from podbay.dockerfile.patterns import Ignored
from podbay.errors import InvalidRequest
from podbay.machine.threads import in_thread
from podbay.templates.images import Stretch
from podbay.wire import Json


class Parcel:
    """Its sources are numbered from 0, and each is in the archive under its number."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._members: list[tuple[Entry, Stretch | bytes]] = []
        self._urls: list[tuple[int, str]] = []
        self._archives: list[int] = []

    def add(
        self, name: str, upload: Upload, top: Entry, *, unpack: bool = False, without: Ignored | None = None
    ) -> None:
        """With `unpack`, a file that is an archive stands for its contents."""
        number = len(self.names)
        self.names.append(name)
        self._archives += [number] * (unpack and top.kind == "file")
        below = upload.context.below(top) if top.kind == "folder" else []
        if len(self._members) + len(below) > MOST_ENTRIES:
            raise InvalidRequest(f"a step copies at most {MOST_ENTRIES} files")
        for entry in [top._replace(path=""), *(each for each in below if not (without and each.path in without))]:
            path = posixpath.join(str(number), entry.path).rstrip("/")
            self._members.append((entry._replace(path=path), upload.stretch(entry)))

    def add_text(self, name: str, text: str) -> None:
        data = text.encode(errors="replace")
        entry = Entry(
            str(len(self.names)), "file", 0o644, hashlib.sha256(data).hexdigest(), len(data), int(time.time())
        )
        self._members.append((entry, data))
        self.names.append(name)

    def add_url(self, name: str, url: str) -> None:
        self._urls.append((len(self.names), url))
        self.names.append(name)

    def as_input(self, **more: object) -> Input:
        fields = {"names": self.names, "urls": self._urls, "extract": self._archives, "checksum": None, **more}

        async def lay(workshop: Workshop) -> Json:
            headers = await in_thread(lambda: [entry.tar_header() for entry, _ in self._members])
            size = sum(map(len, headers)) + sum(_padded(entry.size) for entry, _ in self._members)

            def write(target: int, position: int) -> None:
                for header, (entry, data) in zip(headers, self._members, strict=True):
                    os.pwrite(target, header + (data if isinstance(data, bytes) else b""), position)
                    if isinstance(data, Stretch) and data.size:
                        data.copy_to(target, position + len(header))
                    position += len(header) + _padded(entry.size)

            return fields | {"archive": await workshop.fill(size + 2 * tarfile.BLOCKSIZE, write)}

        return Input([fields, fingerprint(entry for entry, _ in self._members)], lay)


def _padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE
