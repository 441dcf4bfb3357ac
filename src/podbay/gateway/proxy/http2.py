"""HTTP/2 on a wire, for either end. A stream's window opens only as it is read, which carries back-pressure across."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame

from podbay.gateway.headers import NAME, VALUE, Headers
from podbay.gateway.proxy.fairness import QUANTUM
from podbay.gateway.proxy.http1 import LONGEST_HEAD
from podbay.gateway.proxy.messages import Body, Fields, Malformed
from podbay.gateway.proxy.wire import Wire

_MOST_STREAMS = 100
_LARGEST_FRAME = 256 * 1024
_FIRST_WINDOW = 65535
# Small frames cost far more than their bytes, so input is parsed a slice at a time and charged by the event.
_SLICE = 32 * 1024
_EVENT_COST = QUANTUM // 32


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
        while data := await body.read():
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

    def _send(self, data: bytes) -> None:
        connection = self._session.h2

        def frames() -> None:
            for at in range(0, len(data), connection.max_outbound_frame_size):
                connection.send_data(self._number, data[at : at + connection.max_outbound_frame_size])

        self._session.perform(frames)

    async def _wait(self) -> None:
        if self._failure:
            raise self._failure
        self._changed.clear()
        await self._changed.wait()


class _Connection(h2.connection.H2Connection):
    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        # h2 would refuse every later frame, but the streams that a GOAWAY accepts must be left to finish.
        event = h2.events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class Session:
    """`window` bounds what one stream buffers, and eight times that bounds the connection."""

    def __init__(self, wire: Wire, window: int, on_request: Callable[[Stream], None] | None = None) -> None:
        self.wire = wire
        self.streams: dict[int, Stream] = {}
        self.retired = False
        self._on_request = on_request
        self._flush_due = False
        client = on_request is None
        # Outgoing headers were checked on their way in. A late refusal would leave the HPACK tables out of step.
        self.h2 = _Connection(h2.config.H2Configuration(client, validate_outbound_headers=False))
        fixed = {SettingCodes.MAX_CONCURRENT_STREAMS: _MOST_STREAMS, SettingCodes.MAX_HEADER_LIST_SIZE: LONGEST_HEAD}
        self.h2.local_settings = Settings(client, fixed | {SettingCodes.ENABLE_PUSH: 0})
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window, SettingCodes.MAX_FRAME_SIZE: _LARGEST_FRAME})
        # h2 raises its own limit only between reads, and the first large frame can share a read with the ACK.
        self.h2.max_inbound_frame_size = _LARGEST_FRAME
        self.perform(lambda: self.h2.increment_flow_control_window(8 * window - _FIRST_WINDOW))

    @property
    def has_room(self) -> bool:
        return not self.retired and len(self.streams) < min(
            _MOST_STREAMS, self.h2.remote_settings.max_concurrent_streams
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
                    events = self.h2.receive_data(data[at : at + _SLICE])
                    for event in events:
                        self._dispatch(event)
                    await self.wire.share.spend(max(1, len(events)) * _EVENT_COST)
                self._flush()
                if self._on_request:
                    # A guest that asks and never reads must not pile up answers.
                    await self.wire.drain()
                elif self.wire.transport.get_write_buffer_size() > _MOST_STREAMS * QUANTUM:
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
