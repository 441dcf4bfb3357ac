"""Connections into a sandbox, and which of its ports are open to everyone.

They travel over the agent's channel and not the guest's network, so they outlast snapshots and suspension.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from podbay import wire
from podbay.errors import Conflict, OperationFailed, RateLimited, ServiceUnavailable
from podbay.machine.channel import Stream, outcome
from podbay.sandboxes.deadlines import Deadlines
from podbay.sandboxes.facets import Facet, Facets
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.sandbox import Sandbox

# A quarter of what the channel carries, so that visitors to a published port cannot shut out the sandbox's owner.
MAX_CONNECTIONS = 256
# A request often comes straight after the command that starts its server.
_PATIENCE = 3
_RETRY_AFTER = 0.2


class Refused(ServiceUnavailable):
    status = 502


class Exposure(Facet):
    """By default, every port needs a token."""

    published: frozenset[int] = frozenset()
    everything: bool = False
    loopback: bool = True
    """Whether a server that is bound to the guest's loopback can be reached."""
    host: str | None = None
    """The `Host` header that servers in the guest are sent, with `${PORT}` for the port."""

    def is_public(self, port: int) -> bool:
        return self.everything or port in self.published


class Connection:
    def __init__(self, sandbox: Sandbox, stream: Stream) -> None:
        self._sandbox, self._stream = sandbox, stream
        self._ended = False
        self._sending = asyncio.Lock()

    async def read(self) -> bytes:
        """The next bytes, or none once the guest has closed its side."""
        while not self._ended:
            frame = await self._stream.receive()
            if frame.kind != wire.DATA:
                self._ended = True
                outcome(frame)
            elif frame.payload:
                return frame.payload
        return b""

    async def write(self, data: bytes) -> None:
        async with self._sending:
            await self._sandbox.channel()  # it may have been put to sleep since
            await self._stream.send_data(data)

    async def write_eof(self) -> None:
        async with self._sending:
            await self._stream.send(wire.END)

    async def drain(self) -> None:
        """After both sides have closed, wait until the guest has been given all that was written."""
        if (frame := await self._stream.receive()).kind != wire.END:
            raise wire.Violation("a connection went on after its end")
        outcome(frame)


@asynccontextmanager
async def connect(
    sandbox: Sandbox, address: int | str, *, loopback: bool = True, patience: float = 0
) -> AsyncIterator[Connection]:
    """Connect to a TCP port or to the path of a socket, waking the sandbox if need be."""
    with sandbox.in_use():
        channel = await sandbox.channel()
        give_up = time.monotonic() + patience
        while True:
            with await channel.open("connect", address=address, loopback=loopback) as stream:
                try:
                    await stream.note()
                except OperationFailed as error:
                    refusal = Refused(f"the port is not open: {error.message} on {address}", reason="port_not_open")
                else:
                    yield Connection(sandbox, stream)
                    return
            if time.monotonic() >= give_up:
                raise refusal
            await asyncio.sleep(_RETRY_AFTER)


class Ports:
    def __init__(self, fleet: Fleet, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._facets = Facets(fleet, "ports", Exposure)
        self._database = fleet.ledger.database
        self._open: Counter[str] = Counter()

    def exposure(self, sandbox: Sandbox) -> Exposure:
        return self._facets.get(sandbox) or Exposure()

    def expose(self, sandbox: Sandbox, exposure: Exposure) -> None:
        self._facets.put(sandbox, exposure)

    async def publish(self, sandbox: Sandbox, port: int, public: bool) -> None:
        """Returns when it would hold after a power cut. Connections that are open stay so."""
        exposure = self.exposure(sandbox)
        change = {"published": exposure.published | {port}} if public else {"published": exposure.published - {port}}
        if exposure.everything and not public:
            raise Conflict("the sandbox was made with all its ports public")
        self.expose(sandbox, exposure.model_copy(update=change))
        await self._database.sync()

    @asynccontextmanager
    async def connect(self, sandbox: Sandbox, port: int) -> AsyncIterator[Connection]:
        """The connection ends when the sandbox's deadline passes, since it could otherwise wake it again."""
        if self._open[sandbox.id] >= MAX_CONNECTIONS:
            raise RateLimited(f"a sandbox takes at most {MAX_CONNECTIONS} connections at once")
        self._open[sandbox.id] += 1
        try:
            async with asyncio.timeout(None) as limit:
                with self._deadlines.listening(sandbox, lambda: None if limit.expired() else limit.reschedule(0)):
                    loopback = self.exposure(sandbox).loopback
                    async with connect(sandbox, port, loopback=loopback, patience=_PATIENCE) as connection:
                        yield connection
        except TimeoutError:
            raise Conflict("the sandbox's deadline has passed", reason="sandbox_not_running") from None
        finally:
            self._open[sandbox.id] -= 1
            if not self._open[sandbox.id]:
                del self._open[sandbox.id]
