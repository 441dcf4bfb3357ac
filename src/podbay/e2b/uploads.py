"""The bodies of uploads, gzip and multipart, as streams that never hold much in memory."""

from __future__ import annotations

import re
import zlib
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from podbay.errors import InvalidRequest

_PIECE = 256 * 1024
_MOST_HEADER = 16 * 1024
_FIELD = re.compile(r';\s*(name|filename)="((?:[^"\\]|\\.)*)"')


async def decoded(source: AsyncIterable[bytes], encoding: str) -> AsyncIterator[bytes]:
    if encoding not in ("gzip", "identity"):
        raise InvalidRequest("the only Content-Encoding is gzip")
    inflater = zlib.decompressobj(31) if encoding == "gzip" else None
    async for data in source:
        if not inflater:
            yield data
        while inflater and data:
            if inflater.eof:
                inflater = zlib.decompressobj(31)
            try:
                yield inflater.decompress(data, _PIECE)
            except zlib.error as error:
                raise InvalidRequest(f"the body is not gzip: {error}") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise InvalidRequest("the gzip body ends early")


class Form:
    def __init__(self, content_type: str, source: AsyncIterator[bytes]) -> None:
        self._source = source
        # A part is its headers as text, then its bytes, then None.
        self._events: deque[str | bytes | None] = deque()
        self._head = b""
        self._ended = False
        boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
        if not 0 < len(boundary) <= 200:
            raise InvalidRequest("a multipart body needs a boundary")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_value": self._on_header,
                "on_headers_finished": self._on_head,
                "on_part_data": lambda data, start, end: self._events.append(bytes(data[start:end])),
                "on_part_end": lambda: self._events.append(None),
                "on_end": self._on_end,
            },
        )

    async def files(self) -> AsyncIterator[tuple[str, AsyncIterator[bytes]]]:
        """Each part that is named `file`, with its file name, which is a whole path."""
        while await self._fill():
            if isinstance(head := self._events.popleft(), str):
                fields = {name: re.sub(r'\\(["\\])', r"\1", value) for name, value in _FIELD.findall(head)}
                if fields.get("name") == "file":
                    yield fields.get("filename", "").replace("%22", '"'), self._part()

    async def _part(self) -> AsyncIterator[bytes]:
        while await self._fill() and isinstance(data := self._events.popleft(), bytes):
            yield data

    async def _fill(self) -> bool:
        while not (self._events or self._ended):
            if (data := await anext(self._source, None)) is None:
                raise InvalidRequest("the multipart body ends early")
            try:
                self._parser.write(data)
            except FormParserError as error:
                raise InvalidRequest(f"the multipart body cannot be read: {error}") from None
        return bool(self._events)

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._head += data[start:end]
        if len(self._head) > _MOST_HEADER:
            raise InvalidRequest("a part's headers are too long")

    def _on_head(self) -> None:
        self._events.append(self._head.decode(errors="replace"))
        self._head = b""

    def _on_end(self) -> None:
        self._ended = True
