"""HTTP/2 on a wire, for either end. A stream's window opens only as it is read, which carries back-pressure across."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import h2.events
import h2.exceptions
from h2.errors import ErrorCodes

from podbay.gateway.headers import NAME, VALUE, Headers
from podbay.gateway.proxy.frames import MOST_STREAMS, Connection
from podbay.gateway.proxy.messages import Body, Fields, Malformed
from podbay.gateway.proxy.wire import Wire

# Small frames cost far more than their bytes, so input is parsed a slice at a time, and charged by the time taken.
_SLICE = 32 * 1024
_MOST_UNSENT = 32 << 20


class Refused(ConnectionError):
    """The peer did not act on the stream, so it is safe to send again."""


class Stream:
    """Its own incoming body."""

    def __init__(self, session: Session, number: int) -> None:
        self.trailers: Headers = []
        self.on_failure: Callable[[], object] | None = None
        self.head: Headers | None = None
        self.ended = self.bodiless = False
        self.length: int | None = None
        self._session, self._number = session, number
        self._buffer = bytearray()
        self._received = 0
        self._failure: OSError | None = None
        self._changed = asyncio.Event()

    async def read_head(self) -> tuple[dict[bytes, bytes], Fields]:
        """The pseudo-headers and the rest, checked so that they can be written as HTTP/1.1."""
        while self.head is None:
            await self._wait()
        pseudo = {name: value for name, value in self.head if name.startswith(b":")}
        fields = _checked([header for header in self.head if header[0] not in pseudo])
        self.length = fields.length()
        return pseudo, fields

    async def read(self) -> bytes:
        while not self._buffer and not self.ended:
            await self._wait()
        data, self._buffer = bytes(self._buffer), bytearray()
        self._received += len(data)
        # h2 checks the length at the last DATA frame, and so misses a body that trailers end.
        if not data and self.length not in (None, self._received):
            raise Malformed("the body is not as long as its content-length")
        self._session.consumed(self._number, len(data))
        return data

    def send_head(self, headers: Headers, *, last: bool) -> None:
        self._session.perform(lambda: self._session.h2.send_headers(self._number, headers, end_stream=last))

    async def send_body(self, body: Body, *, trailers: bool) -> None:
        session = self._session
        while data := memoryview(await body.read()):
            while data:
                while (window := self._window()) <= 0:
                    await self._wait()
                self._send(data[:window])
                data = data[window:]
                await session.wire.drain()
        if trailers and body.trailers:
            self.send_head(body.trailers, last=True)
        else:
            session.perform(lambda: session.h2.end_stream(self._number))

    def close(self, code: ErrorCodes) -> None:
        """Forget the stream, resetting it if it is still open."""
        session = self._session
        if session.streams.pop(self._number, None):
            session.consumed(self._number, len(self._buffer))
            with suppress(OSError):
                session.perform(lambda: session.h2.reset_stream(self._number, code))

    def receive(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.DataReceived):
            self._buffer += event.data
            self._session.consumed(self._number, event.flow_controlled_length - len(event.data))
        elif isinstance(event, h2.events.RequestReceived | h2.events.ResponseReceived):
            self.head, self.bodiless = event.headers, event.stream_ended is not None
        elif isinstance(event, h2.events.TrailersReceived):
            self.trailers = _checked(event.headers).passed
        elif isinstance(event, h2.events.StreamEnded):
            self.ended = True
        elif isinstance(event, h2.events.StreamReset):
            self.fail(Refused() if event.error_code == ErrorCodes.REFUSED_STREAM else ConnectionResetError())
        self.wake()

    def fail(self, failure: OSError) -> None:
        self._failure = self._failure or failure
        self.wake()
        if self.on_failure:
            self.on_failure()

    def wake(self) -> None:
        self._changed.set()

    def _window(self) -> int:
        try:
            return self._session.h2.local_flow_control_window(self._number)
        except h2.exceptions.ProtocolError:
            raise ConnectionResetError from None

    def _send(self, data: memoryview) -> None:
        connection = self._session.h2

        def frames() -> None:
            for at in range(0, len(data), connection.max_outbound_frame_size):
                connection.send_data(self._number, bytes(data[at : at + connection.max_outbound_frame_size]))

        self._session.perform(frames)

    async def _wait(self) -> None:
        if self._failure:
            raise self._failure
        self._changed.clear()
        await self._changed.wait()


class Session:
    """`window` bounds what one stream buffers, and `total` what all of them do."""

    def __init__(self, wire: Wire, window: int, total: int, on_request: Callable[[Stream], None] | None = None) -> None:
        self.wire = wire
        self.streams: dict[int, Stream] = {}
        self.retired = False
        self._on_request = on_request
        self._flush_due = False
        self.h2 = Connection(client=on_request is None)
        self.perform(lambda: self.h2.begin(window, total))

    @property
    def has_room(self) -> bool:
        return not self.retired and len(self.streams) < min(
            MOST_STREAMS, self.h2.remote_settings.max_concurrent_streams
        )

    def open(self, headers: Headers, *, last: bool) -> Stream:
        number = self.h2.get_next_available_stream_id()
        stream = Stream(self, number)
        stream.send_head(headers, last=last)
        self.streams[number] = stream
        return stream

    def perform(self, action: Callable[[], object]) -> None:
        """Run an action of h2's. Its frames leave with the others of this turn of the loop, in one write."""
        if self.wire.transport.is_closing():
            raise ConnectionResetError
        try:
            action()
        except (h2.exceptions.ProtocolError, KeyError):
            raise ConnectionResetError from None
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def consumed(self, number: int, size: int) -> None:
        if size:
            with suppress(OSError):
                self.perform(lambda: self.h2.acknowledge_received_data(size, number))

    async def run(self) -> None:
        """Read until the connection ends, then fail the streams that are left."""
        try:
            while data := await self.wire.read():
                for at in range(0, len(data), _SLICE):
                    began = time.thread_time()
                    for event in self.h2.receive_data(data[at : at + _SLICE]):
                        self._dispatch(event)
                    await self.wire.share.spend_time(time.thread_time() - began)
                self._flush()
                if self._on_request:
                    # A guest that asks and never reads must not pile up answers.
                    await self.wire.drain()
                elif self.wire.transport.get_write_buffer_size() > _MOST_UNSENT:
                    raise Malformed("the origin does not read")
        except h2.exceptions.ProtocolError:
            self._flush()
            raise Malformed("the stream is not valid HTTP/2") from None
        finally:
            self.retired = True
            for stream in self.streams.values():
                stream.fail(ConnectionResetError())

    def _dispatch(self, event: h2.events.Event) -> None:
        number = getattr(event, "stream_id", 0)
        if isinstance(event, h2.events.RequestReceived) and self._on_request:
            self.streams[number] = Stream(self, number)
            self._on_request(self.streams[number])
        if stream := self.streams.get(number):
            stream.receive(event)
        elif isinstance(event, h2.events.DataReceived):
            self.consumed(number, event.flow_controlled_length)
        elif isinstance(event, h2.events.ConnectionTerminated) and not self._on_request:
            self.retired = True
            for later, stream in self.streams.items():
                if later > (event.last_stream_id or 0):
                    stream.fail(Refused())
        elif isinstance(event, h2.events.WindowUpdated | h2.events.RemoteSettingsChanged):
            for stream in self.streams.values():
                stream.wake()

    def _flush(self) -> None:
        self._flush_due = False
        if (data := self.h2.data_to_send()) and not self.wire.transport.is_closing():
            self.wire.write(data)


def _checked(headers: Headers) -> Fields:
    if not all(NAME.fullmatch(name) and VALUE.fullmatch(value) for name, value in headers):
        raise Malformed("a header has characters that HTTP forbids")
    return Fields(headers)
