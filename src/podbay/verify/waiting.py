"""Waiting for a condition, and not for ever."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from podbay.verify.probe import PATIENCE
from podbay.verify.verdicts import Unmade

T = TypeVar("T")


def until(claim: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Unmade(f"it did not happen in {PATIENCE} s that {claim}")
        time.sleep(0.03)
    return value


@contextmanager
def bounded(seconds: int) -> Iterator[None]:
    """Break into the main thread, whatever it is waiting for."""

    def expire(*_: object) -> None:
        raise Unmade(f"it did not end in {seconds} s")

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 10)  # again and again, since tidying up may be stuck too
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
