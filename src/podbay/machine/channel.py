"""The host's end of the channel to an agent. Every byte that arrives here is treated as hostile."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from typing import Self, cast

from podbay import wire
from podbay.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    OperationFailed,
    PodbayError,
    RateLimited,
    ServiceUnavailable,
)
from podbay.wire import Frame, Json, Violation

_ERRORS: dict[int, type[PodbayError]] = {
    errno.ENOENT: NotFound,
    errno.EACCES: Forbidden,
    errno.EPERM: Forbidden,
    errno.EROFS: Forbidden,
    errno.EEXIST: Conflict,
    errno.ENOTEMPTY: Conflict,
    errno.EBUSY: Conflict,
    **dict.fromkeys((errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP), InvalidRequest),
    errno.E2BIG: InvalidRequest,
}
# What an honest agent may have in flight for a stream at the moment when the host closes it.
_IN_FLIGHT = 2 * wire.WINDOW
# What may precede a greeting: the rest of an old connection's frames.
_LEFTOVERS = 64 * 1024 * 1024


def error_for(number: int, text: str) -> PodbayError:
    """Ours for a system call's."""
    message = "".join(each if each.isprintable() else "?" for each in text[:2000])
    details = {"resource": "path"} if number == errno.ENOENT else {}
    return _ERRORS.get(number, OperationFailed)(message, errno=errno.errorcode.get(number, "EIO"), **details)


def outcome(frame: Frame) -> Json:
    """The object in a note or a result. An error from the guest is raised as one of ours."""
    if frame.kind not in (wire.NOTE, wire.END):
        raise Violation("data came where a note was due")
    value = wire.from_note(frame.payload)
    if frame.kind == wire.END and "error" in value:
        number = value.get("errno")
        if not isinstance(number, int) or not isinstance(value["error"], str):
            raise Violation("an error is malformed")
        raise error_for(number, value["error"])
    return value


class Stream:
    """One request and all that follows from it. Leaving the `with` block ends it in the guest too."""

    def __init__(self, channel: Channel, number: int, received: int = 0) -> None:
        self.number = number
        self.inbox, self.outbox = wire.Inbox(number, received), wire.Outbox(number)
        self.finished = False
        """Whether the agent's result has arrived."""
        self.adopted = False
        """Until the next greeting says how many messages the agent has had, none can be numbered."""
        self.failure: PodbayError | None = None
        self.changed = asyncio.Event()
        self._channel = channel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close()
        if isinstance(error, Violation):
            raise self._channel.condemn(error) from None

    def close(self) -> None:
        self._channel.release(self)

    @property
    def severed(self) -> bool:
        """Whether the whole channel has failed, which says nothing of what the guest was doing for this stream."""
        return self._channel.failure is not None

    async def send(self, kind: int, payload: bytes = b"") -> None:
        """Send a message, when there is room. Once the agent has answered, more input is pointless and is dropped."""
        while not self.finished and (self.outbox.full or self.adopted or self._channel.congested or self.failure):
            await self._wait()
        if not self.finished:
            self._channel.write(self.outbox.add(kind, payload))

    async def send_data(self, data: bytes) -> None:
        for piece in wire.pieces(data):
            await self.send(wire.DATA, piece)

    async def receive(self) -> Frame:
        """The next message. Asking for it tells the agent that the earlier ones need not be kept."""
        if acknowledgement := self.inbox.acknowledgement():
            self._channel.write(acknowledgement)
        while not self.inbox.messages:
            await self._wait()
        return self.inbox.take()

    async def note(self) -> Json:
        return outcome(await self.receive())

    async def data(self) -> AsyncIterator[bytes]:
        while (frame := await self.receive()).kind == wire.DATA:
            yield frame.payload
        outcome(frame)

    async def _wait(self) -> None:
        if self.failure:
            raise self.failure.with_traceback(None)
        self.changed.clear()
        await self.changed.wait()

    def fail(self, error: PodbayError) -> None:
        self.failure = self.failure or error
        self.changed.set()


class Channel:
    def __init__(self) -> None:
        self.congested = False
        self.on_lost: Callable[[], None] = lambda: None
        self.on_violation: Callable[[str], PodbayError] = OperationFailed
        self._streams: dict[int, Stream] = {}
        self._last = 0
        self._acquainted = False
        self._connection: _Connection | None = None
        self.failure: PodbayError | None = None
        self._closings: list[bytes] = []
        self._tolerance = 0

    @property
    def connected(self) -> bool:
        return self._connection is not None

    async def open(self, op: str, **arguments: object) -> Stream:
        if self.failure:
            raise self.failure.with_traceback(None)
        if len(self._streams) >= wire.MAX_STREAMS:
            raise RateLimited(f"a sandbox serves at most {wire.MAX_STREAMS} calls at once")
        self._last += 1
        stream = self._streams[self._last] = Stream(self, self._last)
        *parts, last = wire.pieces(wire.to_note({"op": op, **arguments}))
        try:
            for part in parts:
                await stream.send(wire.PART, part)
            await stream.send(wire.NOTE, last)
        except BaseException:
            self.release(stream)
            raise
        return stream

    async def call(self, op: str, **arguments: object) -> Json:
        with await self.open(op, **arguments) as stream:
            return await stream.note()

    def adopt(self, number: int, received: int) -> Stream:
        """Before connecting, take over a stream that an earlier server opened and stored `received` messages of."""
        self._last = max(self._last, number)
        stream = self._streams[number] = Stream(self, number, received)
        stream.adopted = True
        return stream

    def release(self, stream: Stream) -> None:
        if self._streams.pop(stream.number, None) is None:
            return
        stream.fail(Conflict("the call has ended"))
        closing = wire.encode(wire.CLOSE, stream.number)
        if not stream.finished:
            self._tolerance += _IN_FLIGHT
            self.write(closing)
            return
        # This only frees memory in the agent. It can ride with the next frame, and spare the guest a wake-up.
        if not self._closings:
            asyncio.get_running_loop().call_later(1, self.write, b"")
        self._closings.append(closing)

    def write(self, frame: bytes) -> None:
        if self._closings:
            frame = b"".join((*self._closings, frame))
            self._closings.clear()
        if frame and (connection := self._connection) and connection.greeted.done():
            connection.write(frame)

    def set_clock(self) -> None:
        self.write(wire.encode(wire.TIME, payload=wire.CLOCK.pack(time.time_ns())))

    async def connect(self, connected: socket.socket, *, clean: bool = False) -> None:
        """Start a new epoch. `clean` promises that the agent is not in the middle of a frame."""
        self.disconnect()
        connection = self._connection = _Connection(self)
        await asyncio.get_running_loop().create_unix_connection(lambda: connection, sock=connected)
        # Until the agent has greeted this channel, a stream of its own under a new call's number is an earlier call's.
        known = [stream for stream in self._streams.values() if self._acquainted or stream.adopted]
        positions = {stream.number: stream.inbox.position for stream in known}
        connection.write((b"" if clean else wire.PADDING) + wire.encode_hello(connection.epoch, positions))
        if not await connection.greeted:
            raise self.failure or ServiceUnavailable("the agent closed its connection")

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
        self.set_congested(False)

    def fail(self, error: PodbayError) -> None:
        """End every call, now and from now on."""
        self.failure = self.failure or error
        self.disconnect()
        for stream in self._streams.values():
            stream.fail(self.failure)

    def condemn(self, violation: Violation) -> PodbayError:
        return self.on_violation(f"its agent broke the protocol: {violation}")

    def set_congested(self, congested: bool) -> None:
        if congested != self.congested:
            self.congested = congested
            for stream in self._streams.values():
                stream.changed.set()

    def lost(self, connection: _Connection) -> None:
        if connection is self._connection:
            self.disconnect()
            if connection.greeted.done() and not connection.greeted.cancelled() and connection.greeted.result():
                self.on_lost()

    def resume(self, positions: dict[int, wire.Position]) -> None:
        self._acquainted = True
        self.set_clock()
        self._tolerance += _IN_FLIGHT
        for number, stream in list(self._streams.items()):
            if number in positions and stream.adopted:
                stream.outbox = wire.Outbox(number, positions[number].received)
            elif number in positions or not (stream.inbox.received or stream.adopted):
                for frame in stream.outbox.replay(positions.get(number, wire.Position(0, 0))):
                    self.write(frame)
            elif not stream.finished:
                stream.fail(OperationFailed("the guest no longer knows of this call"))
            stream.adopted = False
            stream.changed.set()
        # Streams that were closed while the greeting was on its way.
        self.write(b"".join(wire.encode(wire.CLOSE, number) for number in positions.keys() - self._streams.keys()))

    def dispatch(self, frame: Frame) -> None:
        stream = self._streams.get(frame.stream)
        if frame.kind not in (wire.NOTE, wire.DATA, wire.ERRORS, wire.END, wire.ACK):
            raise Violation("a frame is of a kind that an agent does not send")
        if stream is None or (frame.kind == wire.ACK and frame.number <= stream.outbox.acknowledged):
            self._tolerance -= len(frame.payload) + 1024
            if self._tolerance < 0:
                raise Violation("a flood of frames that nothing asked for")
            return
        if frame.kind == wire.ACK:
            stream.outbox.acknowledge(frame.number)
        else:
            stream.inbox.accept(frame)
            if stream.finished or stream.inbox.overrun:
                raise Violation("a stream sent more than it was allowed")
            stream.finished = frame.kind == wire.END
        stream.changed.set()


class _Connection(asyncio.Protocol):
    def __init__(self, channel: Channel) -> None:
        self.epoch = os.urandom(wire.EPOCH_SIZE)
        self.greeted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._channel = channel
        self._parser = wire.Parser(self.epoch)
        self._transport: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(2 * wire.WINDOW)

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if self._transport:
            self._transport.abort()
        if not self.greeted.done():
            self.greeted.set_result(False)

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data)
        try:
            while frame := self._parser.next():
                if self.greeted.done():
                    self._channel.dispatch(frame)
                else:
                    positions = wire.decode_hello(frame.payload)[1]
                    self.greeted.set_result(True)
                    self._channel.resume(positions)
            if self._parser.skipped > _LEFTOVERS:
                raise Violation("a flood came in place of a greeting")
        except Violation as violation:
            self._channel.condemn(violation)

    def pause_writing(self) -> None:
        self._channel.set_congested(True)

    def resume_writing(self) -> None:
        self._channel.set_congested(False)

    def connection_lost(self, error: Exception | None) -> None:
        self._channel.lost(self)
