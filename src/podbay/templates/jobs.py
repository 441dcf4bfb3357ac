"""Long preparations that many requests wait for, and what each is doing."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from podbay.machine.builds import Report

T = TypeVar("T")


class Jobs:
    def __init__(self) -> None:
        self.progress: dict[str, str] = {}
        self.builds = 0
        """How many builds of templates are under way."""
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}

    async def shared(
        self, key: Hashable, title: str, work: Callable[[Report], Coroutine[Any, Any, T]], *, remember: bool = True
    ) -> T:
        """Do `work` once for all who ask. It carries on when they leave; if it fails, the next to ask tries again."""
        task = self._tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._tasks[key] = asyncio.create_task(work(lambda step: self.progress.update({title: step})))
            task.add_done_callback(lambda _: self.progress.pop(title, None))
            if not remember:
                task.add_done_callback(lambda done: self._drop(key, done))
        result: T = task.result() if task.done() else await asyncio.shield(task)
        return result

    def _drop(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # all who asked may have left
        if self._tasks.get(key) is task:
            del self._tasks[key]

    @property
    def busy(self) -> bool:
        return bool(self.builds) or not all(task.done() for task in self._tasks.values())

    def forget(self) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}

    async def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
