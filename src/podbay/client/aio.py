"""The transport for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from typing import TypeVar

import aiohttp
import yarl

from podbay.client.connection import CONNECT_SECONDS, READ_SIZE
from podbay.client.transport import IDLE_SECONDS, Body, Reply, Unreachable

T = TypeVar("T")


class _AsyncReply:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self._response = response

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except aiohttp.ClientError as error:
            raise ConnectionError("the reply broke off") from error

    def close(self) -> None:
        self._response.close()


class AsyncTransport:
    def __init__(self) -> None:
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}

    async def _session(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            # A loop closes its open generators when it ends, so users have no client of ours to close.
            lifetime = self._lifetime(loop)
            self._sessions[loop] = await anext(lifetime), lifetime
        return self._sessions[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession]:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS)
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
        try:
            async with aiohttp.ClientSession(connector=connector, timeout=timeout, read_bufsize=READ_SIZE) as session:
                yield session
        finally:
            del self._sessions[loop]

    async def request(self, url: str, method: str, path: str, headers: Mapping[str, str], body: Body) -> Reply:
        data = _pulled(body) if isinstance(body, Iterator) else body
        try:
            response = await (await self._session()).request(
                method,
                yarl.URL(url + path, encoded=True),
                headers=headers,
                data=data,
                allow_redirects=False,
                skip_auto_headers=("Content-Type",),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(str(error)) from error
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error) or "the server did not answer") from error
        return _AsyncReply(response)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def consume(self, reply: Reply, work: Callable[[Callable[[], bytes]], T]) -> T:
        loop = asyncio.get_running_loop()
        return await asyncio.to_thread(work, lambda: asyncio.run_coroutine_threadsafe(reply.read(), loop).result())


async def _pulled(source: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (data := await asyncio.to_thread(lambda: next(source, None))) is not None:
        yield data


ASYNC = AsyncTransport()
