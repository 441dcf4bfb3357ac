"""Chunks: named by their hash, stored once, compressed, and checked whenever they are read.

A capture's new chunks go into a few pack blobs, since thousands of small ones would each cost a sync or a request.
A pack is a line that names its format and then zstd frames. The database says where each chunk is.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import zstandard
from blake3 import blake3

from podbay.errors import OperationFailed
from podbay.ids import ordered_id
from podbay.machine.threads import in_thread
from podbay.store.blobs import Blobs
from podbay.store.snapshots import Location, SnapshotLedger

ID_SIZE = 16
PACK_HEADER = b"podbay pack 1\n"
_PACK_SIZE = 16 * 1024 * 1024
_LARGEST = 32 * 1024 * 1024


class Corrupt(OperationFailed):
    pass


def identify(data: bytes) -> bytes:
    return blake3(data).digest(ID_SIZE)


class Chunks:
    def __init__(self, ledger: SnapshotLedger, blobs: Blobs) -> None:
        self.ledger, self.blobs = ledger, blobs
        self.writers: set[Writer] = set()
        self.recent: list[Writer] | None = None
        """While a collection runs, every writer that has been open since it began."""

    @contextmanager
    def writer(self) -> Iterator[Writer]:
        """Until the block ends, nothing that was given to the writer is collected."""
        self.writers.add(writer := Writer(self))
        if self.recent is not None:
            self.recent.append(writer)
        try:
            yield writer
        finally:
            self.writers.remove(writer)

    async def read(self, ids: Iterable[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        tried: set[Location] = set()
        wanted = set(ids)
        # A collection may move a chunk between the look-up and the read, so one that fails is looked up again.
        while missing := wanted - found.keys():
            locations = self.ledger.locate([*missing])
            if len(locations) < len(missing) or tried.issuperset(locations):
                raise Corrupt(
                    f"the snapshot is damaged: {len(missing)} of its chunks are corrupt or missing", reason="corrupt"
                )
            tried.update(locations)
            found |= await in_thread(self.load, locations)
        return found

    def load(self, locations: Sequence[Location]) -> dict[bytes, bytes]:
        packs, decompressor = defaultdict[str, list[Location]](list), zstandard.ZstdDecompressor()
        found: dict[bytes, bytes] = {}
        for location in locations:
            packs[location.pack].append(location)
        for pack, within in packs.items():
            try:
                frames = self.blobs.get(pack, [(each.start, each.length) for each in within])
            except FileNotFoundError:
                continue
            for location, frame in zip(within, frames, strict=True):
                try:
                    if zstandard.frame_content_size(frame) <= _LARGEST:
                        data = decompressor.decompress(frame)
                        found |= {location.id: data} if identify(data) == location.id else {}
                except zstandard.ZstdError:
                    continue
        return found


class Writer:
    def __init__(self, chunks: Chunks) -> None:
        self.ids: set[bytes] = set()
        self.packs: set[str] = set()
        self.stored = 0
        """The compressed size of what it was given. Leaving out what the store had would tell of other tenants."""
        self._chunks = chunks
        self._frames: dict[bytes, bytes] = {}

    async def add(self, chunks: dict[bytes, bytes]) -> None:
        """Store those of these chunks, each under its id, that the store lacks."""
        new = chunks.keys() - self.ids
        self.ids |= new
        if new:
            known = self._chunks.ledger.locate([*new])
            frames = await in_thread(self._compress, {id_: chunks[id_] for id_ in new}, known)
            self.stored += sum(map(len, frames.values())) + sum(each.length for each in known if each.id not in frames)
            await self.add_frames(frames)

    def _compress(self, chunks: dict[bytes, bytes], known: list[Location]) -> dict[bytes, bytes]:
        # A stored copy is relied on only if it reads back. One that does not is replaced, which mends its snapshots.
        sound, compressor = self._chunks.load(known), zstandard.ZstdCompressor(level=1)
        return {id_: compressor.compress(data) for id_, data in chunks.items() if id_ not in sound}

    async def add_frames(self, frames: dict[bytes, bytes]) -> None:
        self._frames |= frames
        if sum(map(len, self._frames.values())) >= _PACK_SIZE:
            await self.flush()

    async def flush(self) -> None:
        frames, self._frames = self._frames, {}
        if frames:
            self.packs.add(pack := ordered_id("pack"))
            data = b"".join([PACK_HEADER, *frames.values()])
            await in_thread(self._chunks.blobs.put, pack, data)
            starts = itertools.accumulate(map(len, frames.values()), initial=len(PACK_HEADER))
            self._chunks.ledger.place(
                Location(id_, pack, start, len(frames[id_])) for id_, start in zip(frames, starts, strict=False)
            )
