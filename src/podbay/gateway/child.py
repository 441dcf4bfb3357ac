"""One run of the gateway process, as the server sees it."""

from __future__ import annotations

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from podbay.gateway import jail
from podbay.gateway.control import Control, Message

_PATIENCE = 20.0
# The first answer waits for its imports, which a slow and busy host stretches far beyond that.
_FIRST_PATIENCE = 100.0


class Child:
    def __init__(self, process: asyncio.subprocess.Process, channel: socket.socket, report: Callable[[Message], None]):
        channel.setblocking(False)
        self.process = process
        self.control = Control(channel.dup(), self._receive)
        self._channel = channel
        self._report = report
        self._asked: deque[asyncio.Future[bool]] = deque()
        self._killed = False
        self._started = False

    async def ask(self, message: Message) -> bool:
        """True once the process has acted on the message, and False once it is dead. A stuck one is killed."""
        if self._killed:
            return False
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bool] = loop.create_future()
        self._asked.append(answer)
        self.control.send(message | {"answer": True})
        patience = _PATIENCE if self._started else _FIRST_PATIENCE
        watchdog = loop.call_later(patience, self.control.close, TimeoutError("it stopped answering"))
        try:
            return await answer
        finally:
            watchdog.cancel()
            self._started = True

    async def end(self) -> None:
        self.control.close()
        with suppress(ProcessLookupError):
            self.process.kill()
        try:
            await self.process.wait()
            # That was only the jail's outer process. The socket ends when the one inside has gone too.
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                async with asyncio.timeout(_PATIENCE):
                    while await asyncio.get_running_loop().sock_recv(self._channel, 1 << 16):
                        pass
        finally:
            self._killed = True
            while self._asked:
                self._answer(False)

    def _receive(self, message: Message) -> None:
        if message["type"] == "done":
            self._answer(True)
        else:
            self._report(message)

    def _answer(self, acted: bool) -> None:
        answer = self._asked.popleft()
        if not answer.done():
            answer.set_result(acted)


@asynccontextmanager
async def spawn(report: Callable[[Message], None]) -> AsyncIterator[Child]:
    """Its standard input is the control socket. It has no environment, and a session of its own against Ctrl-C."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *jail.command(),
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
        child = Child(process, ours, report)
        try:
            yield child
        finally:
            await child.end()
