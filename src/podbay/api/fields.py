"""Kinds of value that requests share, with their limits."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from podbay import units

KIB = 1024
_LAST_TIME = 253402300799
T = TypeVar("T", bound=Mapping[str, object])


class Body(BaseModel):
    # A field that was ignored might have been the one that limits what a sandbox can do.
    model_config = ConfigDict(extra="forbid")


def size_of(text: str) -> int:
    if "\0" in text:
        raise ValueError("must not contain NUL")
    return len(text.encode())


def text_within(most: int) -> AfterValidator:
    def check(text: str) -> str:
        if not 0 < size_of(text) <= most:
            raise ValueError(f"must be 1 to {most} bytes")
        return text

    return AfterValidator(check)


def table_within(entries: int, value: int, total: int) -> Callable[[T], T]:
    def check(table: T) -> T:
        if len(table) > entries:
            raise ValueError(f"must have at most {entries} entries")
        sizes = [(size_of(key), size_of(str(each))) for key, each in table.items()]
        if not all(0 < key <= 128 and each <= value for key, each in sizes):
            raise ValueError(f"each key must be 1 to 128 bytes, and each value at most {value}")
        if sum(map(sum, sizes)) > total:
            raise ValueError(f"must be at most {total} bytes in all")
        return table

    return check


def _variable_names(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is not a variable's name")
    return env


def _decode(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError("must be base64")
    return base64.b64decode(value, validate=True)


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(min(max(seconds, 0), _LAST_TIME), UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


Env = Annotated[dict[str, str], AfterValidator(table_within(256, 8 * KIB, 64 * KIB)), AfterValidator(_variable_names)]
GuestPath = Annotated[str, text_within(4095)]
UserName = Annotated[str, text_within(256)]
Offset = Annotated[int, Field(ge=0, lt=2**63)]
Base64 = Annotated[bytes, BeforeValidator(_decode), WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
Duration = Annotated[
    float,
    BeforeValidator(units.seconds),
    WithJsonSchema({"type": ["string", "number"], "examples": ["30s", "1.5m", "2h"]}),
]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
