"""Archives from clients: a build's context, an OCI layout, or a file from `docker save`.

The host reads their table of contents and copies stretches of them. It makes no file that one describes.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import tarfile
import zlib
from collections.abc import AsyncIterable, Sequence
from pathlib import Path
from typing import IO, cast

import zstandard

from podbay.builder.jobs import Job
from podbay.builder.workshop import require_room
from podbay.dockerfile import patterns
from podbay.dockerfile.context import MOST_ENTRIES, Context, Entry, fingerprint
from podbay.errors import FailedPrecondition, InvalidRequest
from podbay.machine.driver import MIB
from podbay.machine.threads import in_thread
from podbay.sandboxes.fleet import Fleet
from podbay.templates.cache import Cache, key_of
from podbay.templates.images import Stretch

_LARGEST_HEADER, _LONGEST_PATH, _MOST_NAMES = 64 * 1024, 4096, 128 * MIB


class Upload:
    def __init__(self, archive: Path, entries: Sequence[Entry]) -> None:
        self.archive, self.context = archive, Context(entries)

    def stretch(self, entry: Entry) -> Stretch:
        return Stretch(self.archive, entry.offset, entry.size)


def key(name: str) -> str:
    return key_of("upload", name)


def require(cache: Cache, tenant: str, name: str) -> list[Path]:
    if not (record := cache.get(tenant, key(name))):
        raise FailedPrecondition(f"nothing has been uploaded as {name}", reason="upload_missing")
    return [cache.folder / each for each in record.files]


async def load(job: Job, name: str) -> Upload:
    archive, index = require(job.cache, job.tenant, name)
    return await in_thread(
        lambda: Upload(archive, [Entry(*each) for each in json.loads(index.read_bytes())["entries"]])
    )


async def receive(
    fleet: Fleet, cache: Cache, tenant: str, source: AsyncIterable[bytes], alias: str | None = None
) -> str:
    """Keep a tar archive, which may be compressed. Returns the fingerprint of its files.

    It can be named by that, by the SHA-256 of the bytes that were sent, or by `alias`.
    """
    most, sent, size = fleet.host.settings.templates.upload_mib * MIB, hashlib.sha256(), 0

    def check(size: int) -> None:
        if size > most:
            raise InvalidRequest(f"an upload is at most {most // MIB} MiB, as templates.upload_mib says")
        require_room(fleet, 0)

    def expand(packed: IO[bytes], target: Path) -> None:
        with target.open("wb") as file:
            while data := packed.read(MIB):
                check(file.tell() + len(data))
                file.write(data)

    async with fleet.host.scratch() as folder:
        with (archive := folder / "sent").open("w+b") as file:
            async for data in source:
                check(size := size + len(data))
                sent.update(data)
                file.write(data)
            file.seek(0)
            try:
                if packed := _decompressor(file):
                    await in_thread(expand, packed, archive := folder / "plain")
                entries = await in_thread(index, archive)
            except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError, ValueError) as error:
                raise InvalidRequest(f"the upload is not a tar archive, or is damaged: {error}") from None
        name, files = fingerprint(entries), [archive.rename(cache.new_file()), cache.new_file()]
        await in_thread(lambda: files[1].write_text(json.dumps({"format": 1, "entries": entries})))
        for each in {name, sent.hexdigest(), alias or name}:
            await cache.put(tenant, key(each), files=files)
    return name


def _decompressor(file: IO[bytes]) -> IO[bytes] | None:
    head = os.pread(file.fileno(), 4, 0)
    if head == zstandard.FRAME_HEADER:
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if head.startswith(b"\x1f\x8b") else None


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads an extended header whole, at any size that it claims.
        if (
            self.size < 0
            or self.type == tarfile.GNUTYPE_SPARSE
            or (self.type in b"xgXLK" and self.size > _LARGEST_HEADER)
        ):
            raise tarfile.ReadError("a member is sparse, or its header is too large")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


def index(path: Path) -> list[Entry]:
    """Devices and pipes are left out, and a hard link becomes a copy."""
    entries, names = dict[str, Entry](), 0
    with tarfile.open(path, "r:", tarinfo=_Member) as archive, path.open("rb", buffering=0) as file:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            name, mode, time = patterns.clean(member.name), member.mode & 0o7777, int(min(max(0, member.mtime), 2**33))
            names += len(name) + len(member.linkname)
            if len(entries) >= MOST_ENTRIES or len(name) > _LONGEST_PATH or names > _MOST_NAMES:
                raise InvalidRequest(f"an upload has at most {MOST_ENTRIES} files, with paths of {_LONGEST_PATH} bytes")
            if member.issparse() or member.size < 0 or "\0" in name + member.linkname:
                raise tarfile.ReadError(f"{name[:200]!r} is sparse or malformed")
            if member.isdir():
                entries[name] = Entry(name, "folder", mode, "", 0, time)
            elif member.issym():
                entries[name] = Entry(name, "link", 0o777, member.linkname, 0, time)
            elif member.islnk() and (original := entries.get(patterns.clean(member.linkname))):
                entries[name] = original._replace(path=name)
            elif member.isreg():
                digest = _digest(file.fileno(), member.offset_data, member.size)
                entries[name] = Entry(name, "file", mode, digest, member.size, time, member.offset_data)
    return [entry for entry in entries.values() if entry.path]


def _digest(descriptor: int, start: int, size: int) -> str:
    if start + size > os.fstat(descriptor).st_size:
        raise tarfile.ReadError("it is cut short")
    total = hashlib.sha256()
    for offset in range(0, size, MIB):
        total.update(os.pread(descriptor, min(MIB, size - offset), start + offset))
    return total.hexdigest()
