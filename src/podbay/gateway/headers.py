"""Facts about HTTP header fields that hold in every version of the protocol."""

from __future__ import annotations

import re

Headers = list[tuple[bytes, bytes]]

NAME = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
VALUE = re.compile(rb"[^\x00-\x08\x0a-\x1f\x7f]*")

# These describe one connection or the framing of one message. The gateway writes its own on each side.
HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"http2-settings"}
    | {b"host", b"content-length", b"transfer-encoding", b"te", b"expect"}
)


def values(headers: Headers, name: bytes) -> list[bytes]:
    return [value for field, value in headers if field.lower() == name]


def tokens(fields: list[bytes]) -> list[bytes]:
    """The lower-case items of comma-separated values."""
    return [token for value in fields for item in value.lower().split(b",") if (token := item.strip())]


def without(headers: Headers, names: frozenset[bytes]) -> Headers:
    return [header for header in headers if header[0].lower() not in names]
