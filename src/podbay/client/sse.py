"""Reads the server's event streams."""

from __future__ import annotations

import binascii
import json
from typing import Any, NamedTuple

_DATA = b', "data_base64": "'


class Event(NamedTuple):
    id: int | None
    fields: dict[str, Any]
    data: bytes


class Parser:
    """For the streams that Podbay writes: lines end in LF, and each event has one `data` line, which is its last."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Event]:
        data, start, events = self._rest + data, 0, []
        identifier, begin = None, 0
        while (end := data.find(b"\n", start)) >= 0:
            if data.startswith(b"id: ", start):
                identifier = int(data[start + 4 : end])
            elif data.startswith(b"data: ", start):
                events.append(_decode(identifier, data, start + 6, end))
                identifier, begin = None, end + 1
            elif identifier is None:
                begin = end + 1
            start = end + 1
        self._rest = data[begin:]
        return events


def _decode(identifier: int | None, data: bytes, start: int, end: int) -> Event:
    # Output is nearly all of a stream's bytes, and need not pass through the JSON parser as text.
    if identifier is not None and (found := data.find(_DATA, start, min(end, start + 80))) >= 0:
        payload = binascii.a2b_base64(memoryview(data)[found + len(_DATA) : end - 2])
        return Event(identifier, json.loads(data[start:found] + b"}"), payload)
    return Event(identifier, json.loads(data[start:end]), b"")
