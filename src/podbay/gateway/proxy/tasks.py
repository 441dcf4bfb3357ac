"""Tasks that end with their owner."""

from __future__ import annotations

import asyncio
import sys
import traceback
from collections.abc import Coroutine
from typing import Any

_reported: set[str] = set()


class Tasks:
    """Unlike a task group, one task's failure leaves the others running, and `cancel` needs no await."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report(error)


def report(error: BaseException, routine: type[Exception] = OSError) -> None:
    """Log a defect: once, so that a guest cannot flood the log, and without its message, which may quote a secret."""
    if isinstance(error, routine):
        return  # A peer went away or sent nonsense.
    text = f"podbay gateway: unexpected {type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
    if text not in _reported:
        _reported.add(text)
        print(text, file=sys.stderr, flush=True)
