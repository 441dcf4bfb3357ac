"""How requests travel, and the blocking way: `http.client`, which is quick to import and cheap for each request."""

from __future__ import annotations

import http.client
import os
import selectors
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

T = TypeVar("T")
Body = bytes | Iterator[bytes] | None

READ_SIZE = 512 * 1024
CONNECT_SECONDS = 30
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
    def __init__(self, connection: http.client.HTTPConnection, idle: _Idle) -> None:
        self._connection: http.client.HTTPConnection | None = connection
        self._idle = idle
        self._response = connection.getresponse()
        self.status = self._response.status

    def take(self) -> bytes:
        if self._connection is None:
            return b""
        try:
            data = self._response.read1(READ_SIZE)
        except http.client.HTTPException as error:
            raise ConnectionError("the reply broke off") from error
        if not data:
            if self._response.length:
                raise ConnectionError("the reply broke off")
            self._response.close()
            self._idle.append((self._connection, time.monotonic()))
            self._connection = None
        return data

    async def read(self) -> bytes:
        return self.take()

    def close(self) -> None:
        if self._connection:
            self._response.close()
            self._connection.close()
            self._connection = None


_Idle = list[tuple[http.client.HTTPConnection, float]]


class BlockingTransport:
    def __init__(self) -> None:
        self._idle: dict[tuple[str, int], _Idle] = {}

    async def request(self, url: str, method: str, path: str, headers: Mapping[str, str], body: Body) -> Reply:
        # A forked child must not share its parent's connections.
        idle = self._idle.setdefault((url, os.getpid()), [])
        connection = self._reuse(idle) or self._connect(url)
        try:
            # A server that refuses an upload may stop reading it, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, urlsplit(url).path + path, body, headers)
            return _BlockingReply(connection, idle)
        except BaseException as error:
            connection.close()
            if isinstance(error, http.client.HTTPException):
                raise ConnectionError("the server did not answer") from error
            raise

    @staticmethod
    def _reuse(idle: _Idle) -> http.client.HTTPConnection | None:
        while True:
            try:
                connection, since = idle.pop()
            except IndexError:
                return None
            if connection.sock and time.monotonic() - since < IDLE_SECONDS:
                with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
                    selector.register(connection.sock, selectors.EVENT_READ)
                    if not selector.select(0):  # with no request open, readable means closed
                        return connection
            connection.close()

    @staticmethod
    def _connect(url: str) -> http.client.HTTPConnection:
        parts = urlsplit(url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(parts.netloc, timeout=CONNECT_SECONDS)
        try:
            connection.connect()
        except OSError as error:
            raise Unreachable(error.strerror or str(error)) from error
        connection.sock.settimeout(None)
        return connection

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def consume(self, reply: Reply, work: Callable[[Callable[[], bytes]], T]) -> T:
        assert isinstance(reply, _BlockingReply)
        return work(reply.take)


BLOCKING = BlockingTransport()
