"""Request paths, read so that an origin cannot take one for a different path than the one a rule matched."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import unquote

_VALID = re.compile(r"/[\x21\x22\x24-\x3e\x40-\x7e]*")
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_BROKEN_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SEPARATOR = re.compile(r"[/\\]")
_SUFFIX = re.compile(r"[;?#].*")
_DECODINGS = 4


@dataclass(frozen=True, slots=True)
class Path:
    """`text` is what is forwarded. Origins differ in how they split it, so it has two readings.

    `strict` splits at plain slashes alone. `loose` is the view of an origin that decodes first, even repeatedly,
    and takes a backslash for a slash.
    """

    text: str
    strict: tuple[str, ...]
    loose: tuple[str, ...]

    @classmethod
    def parse(cls, raw: str) -> Path:
        """Drop `;` parameters and empty segments and resolve dot segments. Raises ValueError if still ambiguous."""
        if not _VALID.fullmatch(raw) or _BROKEN_ESCAPE.search(raw):
            raise ValueError("the path has characters that must be percent-encoded")
        parts = [part.partition(";")[0] for part in _ESCAPE.sub(_plain_escape, raw).split("/")]
        segments: list[str] = []
        for part in parts:
            if part == "..":
                del segments[-1:]
            elif part not in ("", "."):
                segments.append(part)
        text = "/" + "/".join(segments) + ("/" if segments and parts[-1] in ("", ".", "..") else "")
        return cls(text, tuple(unquote(segment, "latin-1") for segment in segments), _loose(text))

    def surely_under(self, prefix: Path) -> bool:
        """Under `prefix` in every reading: the test for allowing."""
        return _starts(self.strict, prefix.strict) and _starts(self.loose, prefix.loose)

    def possibly_under(self, prefix: Path) -> bool:
        """Under `prefix` in some reading, whatever its case: the test for denying."""
        return _starts(self.strict, prefix.strict) or _starts(_folded(self.loose), _folded(prefix.loose))


def _plain_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if _UNRESERVED.fullmatch(character) else escape[0].upper()


def _loose(text: str) -> tuple[str, ...]:
    for _ in range(_DECODINGS):
        text = unquote(text, "latin-1")
    if _ESCAPE.search(text) or _CONTROL.search(text):
        raise ValueError("the path hides control characters or is encoded too many times")
    segments = [_SUFFIX.sub("", part).rstrip(" ") for part in _SEPARATOR.split(text)]
    if ".." in segments:
        raise ValueError("the path hides a '..' segment behind an encoding")
    return tuple(segment for segment in segments if segment not in ("", "."))


def _starts(segments: tuple[str, ...], prefix: tuple[str, ...]) -> bool:
    return segments[: len(prefix)] == prefix


def _folded(segments: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(segment.lower() for segment in segments)
