"""A built template's image: a header, then its layers, each an EROFS that the host never looks into.

The header has three lines: the format, each layer's `START+SIZE` from the bottom up, and the configuration as JSON.
A built-in template's image is a single EROFS with no header.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from podbay.errors import FailedPrecondition, InvalidRequest
from podbay.machine.driver import MIB, Shape

MOST_LAYERS = 200
_MAGIC = b"podbay image 1\n"
_HEADER = MIB

Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Command = Text | Annotated[list[Text], Field(min_length=1)]
"""A list is argv. A string is for the guest's shell."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Ready(_Frozen):
    """A command that has to succeed, or a port that has to accept, and with a `path` to answer a GET."""

    command: Command | None = None
    port: int | None = Field(None, ge=1, le=65535)
    path: str | None = Field(None, pattern=r"^/[!-~]*$")
    status: int | None = None
    """By default any below 400."""


class Start(_Frozen):
    command: Command
    ready: Ready | None = None
    timeout: float = Field(300, gt=0, allow_inf_nan=False)
    nonce: str = ""
    """Sets apart a build that was to use no cache, so that the command is run again."""


class Config(_Frozen):
    layered: Literal[True] | None = True
    env: dict[Annotated[str, Field(pattern=r"^[^\x00=]+$")], Text] = {}
    user: Text | None = None
    workdir: Text | None = None
    shell: list[Text] = ["/bin/sh", "-c"]
    entrypoint: list[Text] = []
    cmd: list[Text] = []
    health: Command | None = None
    start: Start | None = None
    recipe: str | None = None
    """The built-in template that it stems from."""
    shape: Shape = Shape()


class Stretch(NamedTuple):
    """Some of a file on the host."""

    path: Path
    start: int
    size: int

    def copy_to(self, target: int, position: int) -> None:
        """A file system with reflinks shares the blocks instead."""
        with self.path.open("rb", buffering=0) as source:
            neighbours, done = os.fstat(source.fileno()).st_dev == os.fstat(target).st_dev, 0
            while left := self.size - done:
                if neighbours:
                    count = os.copy_file_range(source.fileno(), target, left, self.start + done, position + done)
                else:
                    data = os.pread(source.fileno(), min(left, MIB), self.start + done)
                    count = os.pwrite(target, data, position + done)
                if not count:
                    raise OSError(f"{self.path} is shorter than it should be")
                done += count


def read(image: Path, recipe: str = "base") -> tuple[Config, list[Stretch]]:
    """`recipe` is for an image with no header. An imported image is a stranger's, header and all."""
    with image.open("rb") as file:
        magic = file.readline(64)
        if not magic.startswith(_MAGIC[:-2]):
            return Config(layered=None, recipe=recipe), [Stretch(image, 0, image.stat().st_size)]
        if magic != _MAGIC:
            raise FailedPrecondition("the template was built by a later release of Podbay")
        try:
            places = [place.partition(b"+") for place in file.readline(_HEADER).split()]
            layers = [Stretch(image, int(start), int(size)) for start, _, size in places]
            if not all(0 <= each.start <= each.start + each.size <= image.stat().st_size for each in layers):
                raise ValueError
            return Config.model_validate_json(file.readline(_HEADER)), layers
        except ValueError:
            raise InvalidRequest("the header of the template's image is damaged") from None


def header(config: Config, layers: Sequence[Stretch]) -> bytes:
    places, position = [], _HEADER
    for layer in layers:
        places.append(f"{position}+{layer.size}")
        position += layer.size
    text = _MAGIC + f"{' '.join(places)}\n{config.model_dump_json()}\n".encode()
    if len(text) > _HEADER:
        raise InvalidRequest("the template's variables and commands are more than 1 MiB")
    return text


def digest(config: Config, layers: Sequence[Stretch]) -> str:
    """Of the file that `write` would make."""
    total = hashlib.sha256(header(config, layers).ljust(_HEADER, b"\0"))
    for path, start, size in layers:
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, MIB):
                total.update(os.pread(file.fileno(), min(MIB, size - offset), start + offset))
    return f"sha256:{total.hexdigest()}"


def write(image: Path, config: Config, layers: Sequence[Stretch]) -> None:
    with image.open("wb") as file:
        file.write(header(config, layers))
        file.truncate(position := _HEADER)
        for layer in layers:
            layer.copy_to(file.fileno(), position)
            position += layer.size
