"""The file that carries a sandbox to another machine. It needs nothing from the machine that wrote it.

It is one zstd stream with a checksum. Inside are a line that names the format, a line of JSON, and then pieces: a
header with a part's number, an offset and a length, followed by those bytes. A piece of length zero ends it.
"""

from __future__ import annotations

import io
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import zstandard
from pydantic import BaseModel, Field, ValidationError

from podbay.errors import CapacityUnavailable, InvalidRequest
from podbay.machine.disk import extents
from podbay.machine.driver import MIB
from podbay.snapshots.formats import About

PARTS = ("image", "state", "memory", "disk")
_MAGIC = b"podbay sandbox 1\n"
_PIECE = struct.Struct("<BQI")


class Label(BaseModel):
    about: About
    image_bytes: int = Field(ge=0, le=2**38)
    state_bytes: int = Field(ge=0, le=16 * MIB)


def write(about: About, files: Mapping[str, Path]) -> Iterator[bytes]:
    label = Label(about=about, image_bytes=files["image"].stat().st_size, state_bytes=files["state"].stat().st_size)
    stream = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    yield stream.compress(_MAGIC + label.model_dump_json().encode() + b"\n")
    for number, part in enumerate(PARTS):
        with files[part].open("rb", buffering=0) as file:
            for start, end in extents(file.fileno()):
                for offset in range(start, end, MIB):
                    data = os.pread(file.fileno(), min(MIB, end - offset), offset)
                    if packed := stream.compress(_PIECE.pack(number, offset, len(data)) + data):
                        yield packed
    yield stream.compress(_PIECE.pack(0, 0, 0)) + stream.flush()


def read(source: Path, folder: Path, reserve: int) -> About:
    """Unpack the parts into `folder`, leaving `reserve` bytes of the disk free. The parts are opaque to the host."""
    try:
        with source.open("rb") as packed, ExitStack() as stack:
            stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(packed))
            if (magic := stream.readline(64)) != _MAGIC:
                later = magic.startswith(_MAGIC[:-2])
                raise InvalidRequest(
                    "it was exported by a later release" if later else "this is not an exported sandbox"
                )
            label = Label.model_validate_json(stream.readline(16 * MIB))
            sizes = (label.image_bytes, label.state_bytes, label.about.memory_mib * MIB, label.about.disk_mib * MIB)
            files = [stack.enter_context((folder / part).open("wb")) for part in PARTS]
            for file, size in zip(files, sizes, strict=True):
                file.truncate(size)
            reached = (0, 0)
            while (piece := _PIECE.unpack(stream.read(_PIECE.size)))[2]:
                number, offset, length = piece
                if (
                    number >= len(PARTS)
                    or length > MIB
                    or offset + length > sizes[number]
                    or (number, offset) < reached
                ):
                    raise ValueError("a piece is out of place")
                if shutil.disk_usage(folder).free < reserve:
                    raise CapacityUnavailable("the host's disk is too full to import this sandbox")
                reached = (number, offset + length)
                files[number].seek(offset)
                files[number].write(stream.read(length))
            if stream.read(1):  # reading to the end is what checks the checksum
                raise ValueError("there is more after its end")
    except (zstandard.ZstdError, struct.error, ValueError) as error:
        cause = "its description is not valid" if isinstance(error, ValidationError) else error
        raise InvalidRequest(f"the file is damaged, cut short or not an exported sandbox ({cause})") from None
    return label.about
