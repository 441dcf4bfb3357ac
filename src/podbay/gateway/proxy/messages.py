"""Requests and responses, apart from the version of HTTP that carries them."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from podbay.gateway.headers import HOP_BY_HOP, Headers, tokens

_LENGTH = re.compile(rb"[0-9]{1,18}")
_END_TO_END_ONLY = HOP_BY_HOP | {b"alt-svc"}  # It advertises QUIC and other ports, where a guest would only wait.


class Malformed(ConnectionError):
    """The peer broke the protocol. The message never quotes it."""


class Body(Protocol):
    trailers: Headers

    async def read(self) -> bytes:
        """Some bytes, or none at the end, when `trailers` are known. Raises OSError if the body is cut short."""


class Fields:
    """Headers split into those that pass on and those that belong to the connection that they came on."""

    __slots__ = ("_own", "passed")

    def __init__(self, headers: Headers) -> None:
        self.passed: Headers = []
        self._own: dict[bytes, list[bytes]] = {}
        for header in headers:
            name = header[0].lower()
            if name in _END_TO_END_ONLY:
                self._own.setdefault(name, []).append(header[1].strip())
            else:
                self.passed.append(header)
        if named := set(self.tokens(b"connection")) - _END_TO_END_ONLY:
            self.passed = [header for header in self.passed if header[0].lower() not in named]

    def tokens(self, name: bytes) -> list[bytes]:
        return tokens(self._own[name]) if name in self._own else []

    def single(self, name: bytes) -> bytes | None:
        found = self._own.get(name)
        if found and len(found) > 1:
            raise Malformed(f"there is more than one {name.decode()} header")
        return found[0] if found else None

    def length(self) -> int | None:
        text = self.single(b"content-length")
        if text is not None and not _LENGTH.fullmatch(text):
            raise Malformed("the content-length is not a number")
        return None if text is None else int(text)

    def chunked(self) -> bool:
        coding = self.single(b"transfer-encoding")
        if coding is not None and (coding.lower() != b"chunked" or b"content-length" in self._own):
            raise Malformed("a body has either a content-length or the one transfer-encoding 'chunked'")
        return coding is not None


@dataclass(slots=True)
class Request:
    """`headers` has no connection or framing fields. `sensitive` says that a secret is among them."""

    method: str
    authority: str
    target: str
    headers: Headers
    length: int | None = None
    body: Body | None = None
    upgrade: bytes | None = None
    wants_trailers: bool = False
    sensitive: bool = False


@dataclass(slots=True)
class Response:
    """A response to HEAD can have a length and no body. `prompt` says that the body has already begun to arrive."""

    status: int
    headers: Headers
    length: int | None = None
    body: Body | None = None
    prompt: bool = False


Reply = Callable[[Response], Awaitable[None]]


class Text:
    """A body that is already whole."""

    def __init__(self, data: bytes) -> None:
        self.trailers: Headers = []
        self._data = data

    async def read(self) -> bytes:
        data, self._data = self._data, b""
        return data


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status >= 200 and status not in (204, 304)
