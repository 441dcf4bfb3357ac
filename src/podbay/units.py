"""Durations and sizes as people write them."""

from __future__ import annotations

import re

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MEBIBYTES = {"": 1, "m": 1, "g": 1024, "t": 1024 * 1024}
_YEAR = 366 * 86400


def seconds(value: object) -> float:
    """A positive duration of up to a year, from `30s`, `1.5m`, `1h`, `7d` or a number of seconds."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d{1,20})?(?:e-\d\d)?) *(ms|[smhd]?)", str(value).strip().lower(), re.ASCII)
    if not found or not 0 < (result := float(found[1]) * _SECONDS[found[2]]) <= _YEAR:
        raise ValueError(f"{str(value)[:40]!r} is not a duration between zero and a year, such as 30s, 1.5m, 2h or 7d")
    return result


def mebibytes(value: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *(?:([mgt])(?:i?b)?)?", value.strip().lower(), re.ASCII)
    if not found:
        raise ValueError(f"{value[:40]!r} is not a size, such as 512M or 2G")
    return round(float(found[1]) * _MEBIBYTES[found[2] or ""])
