"""Facts about the host's processor."""

from __future__ import annotations

from functools import cache
from pathlib import Path


@cache
def _facts() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def flags() -> frozenset[str]:
    return frozenset(_facts()["flags"].split())


def model() -> tuple[str, ...]:
    """What a guest that runs on the real processor comes to depend on."""
    return _facts()["model name"], *sorted(flags())


def counter_khz() -> int:
    """The rate of the time-stamp counter. The kernel derives BogoMIPS from it, while `cpu MHz` follows the load."""
    return round(float(_facts()["bogomips"]) * 500)
