"""Applies the scrubber to a response, in the framing of its protocol.

The scrubber holds back an end that could begin a secret. In a conversation the rest never comes, because the origin
is waiting too, so gRPC and WebSocket are masked message by message.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from typing import Protocol

from podbay.gateway.headers import Headers, tokens, values, without
from podbay.gateway.proxy.fairness import QUANTUM, Share
from podbay.gateway.proxy.messages import Body, Malformed, Response
from podbay.gateway.scrubber import Scrubber

_FIN, _RESERVED, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80
_EXTENDED_LENGTH = {126: 2, 127: 8}
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class Mask(Protocol):
    def feed(self, data: bytes) -> bytes: ...
    def finish(self) -> bytes: ...


def mask_response(response: Response, scrubber: Scrubber, share: Share) -> None:
    """Raises Malformed if the response is encoded in a way that cannot be searched."""
    codings = [coding for coding in tokens(values(response.headers, b"content-encoding")) if coding != b"identity"]
    if response.body:
        if codings in ([b"gzip"], [b"deflate"]):
            response.body, response.length, response.prompt = _Inflated(response.body, share), None, False
            response.headers = without(response.headers, frozenset({b"content-encoding"}))
        elif codings:
            raise Malformed("it is compressed in a way that cannot be checked for secrets")
        kinds = {value.partition(b"+")[0] for value in tokens(values(response.headers, b"content-type"))}
        response.body = _Masked(response.body, Grpc(scrubber) if b"application/grpc" in kinds else scrubber, scrubber)
    response.headers = _headers(response.headers, scrubber)


def _headers(headers: Headers, scrubber: Scrubber) -> Headers:
    return [(scrubber.whole(name), scrubber.whole(value)) for name, value in headers]


class _Masked:
    def __init__(self, body: Body, mask: Mask, scrubber: Scrubber) -> None:
        self.trailers: Headers = []
        self._body, self._mask, self._scrubber = body, mask, scrubber

    async def read(self) -> bytes:
        while data := await self._body.read():
            if masked := self._mask.feed(data):
                return masked
        self.trailers = _headers(self._body.trailers, self._scrubber)
        return self._mask.finish()


class _Inflated:
    """For an origin that compresses although it was asked not to. It inflates a bounded piece at a time."""

    def __init__(self, body: Body, share: Share) -> None:
        self.trailers: Headers = []
        self._body, self._share = body, share
        self._stream = zlib.decompressobj(_ZLIB_OR_GZIP)
        self._input = b""

    async def read(self) -> bytes:
        while True:
            if self._stream.eof and self._input:
                self._stream = zlib.decompressobj(_ZLIB_OR_GZIP)
            await self._share.spend(QUANTUM // 4)
            try:
                data = self._stream.decompress(self._input, QUANTUM)
            except zlib.error:
                raise Malformed("its compressed body is corrupt") from None
            self._input = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if data:
                return data
            self._input = self._input or await self._body.read()
            if not self._input:
                if not self._stream.eof:
                    raise Malformed("its compressed body is cut short")
                self.trailers = self._body.trailers
                return b""


class _Framed(ABC):
    """A stream of frames, each a header that gives the length of the payload after it."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._header = b""
        self._left = 0

    def feed(self, data: bytes) -> bytes:
        data, at, out = self._header + data, 0, []
        self._header = b""
        while at < len(data):
            if not self._left:
                opened = self._open(data, at)
                if opened is None:
                    self._header = data[at:]
                    break
                at, self._left, header = opened
                out.append(header)
            piece = data[at : at + self._left]
            at, self._left = at + len(piece), self._left - len(piece)
            out.append(self._payload(piece, last=not self._left))
        return b"".join(out)

    def finish(self) -> bytes:
        return b""  # Whatever is held belongs to a frame that was cut short.

    @abstractmethod
    def _open(self, data: bytes, at: int) -> tuple[int, int, bytes] | None:
        """Where the payload starts, its length and what to send for the header; or None if the header is not whole."""

    def _payload(self, piece: bytes, *, last: bool) -> bytes:
        return self._scrubber.feed(piece) + (self._scrubber.finish() if last else b"")


class Grpc(_Framed):
    def _open(self, data: bytes, at: int) -> tuple[int, int, bytes] | None:
        header = data[at : at + 5]
        if header[0]:
            raise Malformed("a compressed message cannot be checked for secrets")
        return (at + 5, int.from_bytes(header[1:]), header) if len(header) == 5 else None


class WebSocket(_Framed):
    """Bytes held at the end of a fragment move into the next one, so lengths are written anew."""

    _first = _FIN

    def _open(self, data: bytes, at: int) -> tuple[int, int, bytes] | None:
        if len(data) < at + 2:
            return None
        first, short = data[at : at + 2]
        if first & _RESERVED or short & _MASKED or (first & _CONTROL and short in _EXTENDED_LENGTH):
            raise Malformed("a frame cannot be checked for secrets")
        start = at + 2 + _EXTENDED_LENGTH.get(short, 0)
        if len(data) < start + (short if first & _CONTROL else 0):
            return None
        length = int.from_bytes(data[at + 2 : start]) if short in _EXTENDED_LENGTH else short
        self._first = first
        if first & _CONTROL:
            return start, length, data[at:start]
        return start, length, _frame_header(first, self._scrubber.held + length) if first & _FIN else b""

    def _payload(self, piece: bytes, *, last: bool) -> bytes:
        if self._first & _CONTROL:
            return self._scrubber.whole(piece)
        if self._first & _FIN:
            return super()._payload(piece, last=last)
        masked = self._scrubber.feed(piece)
        first, self._first = self._first, 0
        return _frame_header(first, len(masked)) + masked


def _frame_header(first: int, length: int) -> bytes:
    if length < 126:
        return bytes([first, length])
    short = 126 if length < 1 << 16 else 127
    return bytes([first, short]) + length.to_bytes(_EXTENDED_LENGTH[short])
