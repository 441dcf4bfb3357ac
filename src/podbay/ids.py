"""Identifiers: a prefix that tells the kind, then lower-case hexadecimal."""

from __future__ import annotations

import os
import time


def random_id(prefix: str) -> str:
    """For what people type: the first few characters are enough to tell it from the rest."""
    return f"{prefix}_{os.urandom(10).hex()}"


def ordered_id(prefix: str) -> str:
    """For what is listed in order of creation."""
    return f"{prefix}_{time.time_ns():016x}{os.urandom(4).hex()}"
