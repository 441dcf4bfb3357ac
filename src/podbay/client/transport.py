"""How requests travel, and the blocking way."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeVar

from podbay.client.connection import Connection

T = TypeVar("T")
Body = bytes | Iterator[bytes] | None

IDLE_SECONDS = 300


class Unreachable(OSError):
    """No connection could be made, so the request was not sent."""


class Reply(Protocol):
    status: int

    async def read(self) -> bytes:
        """Some more of the body, or nothing at its end. A body that breaks off raises ConnectionError."""

    def close(self) -> None: ...


class Transport(Protocol):
    async def request(self, url: str, method: str, path: str, headers: Mapping[str, str], body: Body) -> Reply: ...

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Run blocking work."""

    async def consume(self, reply: Reply, work: Callable[[Callable[[], bytes]], T]) -> T:
        """Run blocking work that reads a reply, through the function that it is given."""


class _BlockingReply:
    def __init__(self, connection: Connection, status: int, idle: _Idle) -> None:
        self.status = status
        self._connection: Connection | None = connection
        self._idle = idle

    def take(self) -> bytes:
        if self._connection is None:
            return b""
        if not (data := self._connection.read()):
            self._idle.append((self._connection, time.monotonic()))
            self._connection = None
        return data

    async def read(self) -> bytes:
        return self.take()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


_Idle = list[tuple[Connection, float]]


class BlockingTransport:
    def __init__(self) -> None:
        self._idle: dict[tuple[str, int], _Idle] = {}

    async def request(self, url: str, method: str, path: str, headers: Mapping[str, str], body: Body) -> Reply:
        # A forked child must not share its parent's connections.
        idle = self._idle.setdefault((url, os.getpid()), [])
        try:
            connection = self._reuse(idle) or Connection(url)
        except (OSError, ValueError) as error:
            raise Unreachable(getattr(error, "strerror", None) or str(error)) from error
        try:
            return _BlockingReply(connection, connection.request(method, path, headers, body), idle)
        except BaseException:
            connection.close()
            raise

    @staticmethod
    def _reuse(idle: _Idle) -> Connection | None:
        while True:
            try:
                connection, since = idle.pop()
            except IndexError:
                return None
            if time.monotonic() - since < IDLE_SECONDS and connection.is_reusable():
                return connection
            connection.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def consume(self, reply: Reply, work: Callable[[Callable[[], bytes]], T]) -> T:
        assert isinstance(reply, _BlockingReply)
        return work(reply.take)


BLOCKING = BlockingTransport()
