"""A connection as awaitable reads and writes, with a bounded buffer each way."""

from __future__ import annotations

import asyncio
import math
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from podbay.gateway.proxy.fairness import Share

_BUFFER = 256 * 1024
_READ_COST = 2048
_RESET = struct.pack("ii", 1, 0)


class Wire(asyncio.Protocol):
    """`deadline` and `touched` are for a periodic sweep, which is cheaper than a timer around each read."""

    transport: asyncio.Transport

    def __init__(self, share: Share) -> None:
        self.share = share
        self.deadline = math.inf
        self.touched = time.monotonic()
        self.on_lost: Callable[[], object] | None = None
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._paused = self._ended = self._broken = False
        self._reader: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._lost = asyncio.Event()

    @property
    def quiet(self) -> bool:
        """Open, with nothing unread."""
        return not (self._chunks or self._ended)

    async def read(self) -> bytes:
        """Some bytes, or none at the end. Raises ConnectionError if the connection broke."""
        while not self._chunks:
            if self._broken:
                raise ConnectionResetError
            if self._ended:
                return b""
            if self._paused:
                self._paused = False
                self.transport.resume_reading()
                continue
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        await self.share.spend(len(self._chunks[0]) + _READ_COST)
        if not self._chunks:
            raise ConnectionResetError
        data = self._chunks.popleft()
        self._size -= len(data) + _READ_COST
        return data

    def unread(self, data: bytes) -> None:
        if data:
            self._chunks.appendleft(data)
            self._size += len(data) + _READ_COST

    def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise ConnectionResetError
        self.touched = time.monotonic()
        self.transport.write(data)

    async def drain(self) -> None:
        if not self._writable.is_set():
            await self._writable.wait()

    async def close(self) -> None:
        """Send what is buffered, then close. The sweep ends the wait if the peer never reads."""
        self.on_lost = None
        self.transport.close()
        await self._lost.wait()

    def abort(self) -> None:
        """Drop everything and reset, so that the peer cannot take a cut stream for a whole one."""
        self._chunks.clear()
        self._ended = self._broken = True
        self._wake()
        if not self._lost.is_set():
            with suppress(OSError):
                if raw := self.transport.get_extra_info("socket"):
                    raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.touched = time.monotonic()
        self._chunks.append(data)
        self._size += len(data) + _READ_COST
        if self._size > _BUFFER and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self._ended = True
        self._wake()
        return self.transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self._broken = self._broken or (exc is not None and not self._ended)
        self._ended = True
        self._wake()
        self._writable.set()
        self._lost.set()
        if self.on_lost:
            self.on_lost()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
