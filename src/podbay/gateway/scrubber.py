"""Masking secrets in what comes back. A mask is as long as what it hides, so lengths and framing stay true."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote

_SHORTEST_ENCODED = 8


@lru_cache(maxsize=1024)
def spellings(value: str) -> frozenset[bytes]:
    """The value as it is, in JSON, in a URL, and at each of the three offsets that it can have in base64."""
    quoted = json.dumps(value)[1:-1]
    forms = {text.encode() for text in (value, quoted, quoted.replace("/", "\\/"), quote(value), quote(value, safe=""))}
    raw = value.encode()
    for offset in range(3):
        # Keep the characters that depend on the value alone, and not on its neighbours.
        core = base64.b64encode(bytes(offset) + raw)[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
        if len(core) >= _SHORTEST_ENCODED:
            forms.add(core)
    return frozenset(forms)


class Scrubber:
    """Masks a stream, wherever it is cut. It holds back only an end that could be the start of a secret."""

    def __init__(self, needles: Iterable[bytes]) -> None:
        self._needles = tuple(needles)
        self._raw = b""
        self._masked = b""

    @property
    def held(self) -> int:
        return len(self._raw)

    def whole(self, data: bytes) -> bytes:
        """Mask something complete, such as a header, apart from the stream."""
        return self._mask(data, data)

    def feed(self, data: bytes) -> bytes:
        # Search the unmasked bytes: one secret may overlap another that is already masked.
        raw = self._raw + data
        masked = self._mask(raw, self._masked + data if self._masked != self._raw else raw)
        cut = min((self._open_end(raw, needle) for needle in self._needles), default=len(raw))
        self._raw, self._masked = raw[cut:], masked[cut:]
        return masked[:cut]

    def finish(self) -> bytes:
        rest, self._raw, self._masked = self._masked, b"", b""
        return rest

    def _mask(self, raw: bytes, base: bytes) -> bytes:
        masked = None
        for needle in self._needles:
            at = raw.find(needle)
            while at >= 0:
                masked = masked or bytearray(base)
                masked[at : at + len(needle)] = b"*" * len(needle)
                at = raw.find(needle, at + 1)
        return base if masked is None else bytes(masked)

    @staticmethod
    def _open_end(raw: bytes, needle: bytes) -> int:
        at = raw.find(needle[0], max(0, len(raw) - len(needle) + 1))
        while at >= 0 and not needle.startswith(raw[at:]):
            at = raw.find(needle[0], at + 1)
        return len(raw) if at < 0 else at
