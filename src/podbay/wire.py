"""The format of the channel between the host and a guest's agent. It does no I/O, and both ends share it.

One connection carries many streams. The host opens each with a request, and the agent ends it with a result. In each
direction a stream's messages are numbered, and the sender keeps them until the receiver has acknowledged that it used
or stored them. That one rule gives flow control, and replay when a connection is cut.

Every connection is a new epoch. It starts with a greeting each way that says how far each stream has got.
"""

from __future__ import annotations

import json
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

# Kinds of frame that belong to a stream and are numbered:
NOTE = 1  # a JSON object
PART = 2  # the leading bytes of a note that is too long for one frame
DATA = 3  # input, standard output, or a file's bytes
ERRORS = 4  # standard error
END = 5  # the agent's result, as a JSON object, or the end of the host's data
# Kinds that are not numbered:
ACK = 6  # `number` messages of the stream have been used
CLOSE = 7  # the host has finished with the stream
HELLO = 8
TIME = 9  # the host's wall clock

MAX_PAYLOAD = 128 * 1024
WINDOW = 512 * 1024
MAX_STREAMS = 1024
VSOCK_PORT = 1024
# The most that one read or write of a volume carries, and that with its headers.
MAX_VOLUME_DATA = 1024 * 1024
MAX_VOLUME_MESSAGE = MAX_VOLUME_DATA + 4096
CLOCK = struct.Struct("<Q")

# Each message counts as at least this much of the window, which bounds the number of tiny ones.
_OVERHEAD = 1024
_HEADER = struct.Struct("<BIQI")
_POSITION = struct.Struct("<IQQ")
_TRAILER = b"\xb7\x0d\xba\x79"
_GREETING = b"\xf0podbay channel 1\xf1"
EPOCH_SIZE = 16

# A serial port has no connections, so a host that died mid-frame leaves the agent waiting for the rest. These zeros
# complete any such frame with a wrong trailer, which sends the agent hunting for the next greeting.
PADDING = bytes(_HEADER.size + MAX_PAYLOAD + len(_TRAILER))

Json = dict[str, Any]


class Violation(Exception):
    """The peer broke the protocol."""


class Frame(NamedTuple):
    kind: int
    stream: int
    number: int
    payload: bytes


class Position(NamedTuple):
    """How many of the peer's messages have arrived on a stream, and how many of those have been used."""

    received: int
    used: int


def encode(kind: int, stream: int = 0, number: int = 0, payload: bytes = b"") -> bytes:
    return b"".join((_HEADER.pack(kind, stream, number, len(payload)), payload, _TRAILER))


def to_note(value: Json) -> bytes:
    return json.dumps(value).encode()


def from_note(payload: bytes) -> Json:
    try:
        value = json.loads(payload.decode())
    except (ValueError, RecursionError):
        raise Violation("a note is not JSON") from None
    if not isinstance(value, dict):
        raise Violation("a note is not a JSON object")
    return value


def encode_hello(epoch: bytes, positions: dict[int, Position]) -> bytes:
    table = b"".join(_POSITION.pack(stream, *position) for stream, position in positions.items())
    return encode(HELLO, payload=_GREETING + epoch + table)


def decode_hello(payload: bytes) -> tuple[bytes, dict[int, Position]]:
    start = len(_GREETING) + EPOCH_SIZE
    if not payload.startswith(_GREETING) or len(payload) < start or (len(payload) - start) % _POSITION.size:
        raise Violation("a greeting is malformed")
    rows = _POSITION.iter_unpack(payload[start:])
    return payload[len(_GREETING) : start], {stream: Position(received, used) for stream, received, used in rows}


class Parser:
    """Cuts bytes into frames. At first, and after a violation, it skips to the next greeting of `epoch` (or of any)."""

    def __init__(self, epoch: bytes = b"") -> None:
        self._marker = _GREETING + epoch
        self._buffer = bytearray()
        self._hunting = True
        self.skipped = 0

    def feed(self, data: bytes | memoryview) -> None:
        self._buffer += data

    def next(self) -> Frame | None:
        buffer = self._buffer
        if (self._hunting and not self._hunt()) or len(buffer) < _HEADER.size:
            return None
        kind, stream, number, length = _HEADER.unpack_from(buffer)
        if not NOTE <= kind <= TIME or length > MAX_PAYLOAD:
            raise self._lose("a frame has a bad header")
        end = _HEADER.size + length
        if len(buffer) < end + len(_TRAILER):
            return None
        if not buffer.startswith(_TRAILER, end):
            raise self._lose("a frame has a bad trailer")
        payload = bytes(memoryview(buffer)[_HEADER.size : end])
        del buffer[: end + len(_TRAILER)]
        return Frame(kind, stream, number, payload)

    def _lose(self, reason: str) -> Violation:
        del self._buffer[:1]
        self._hunting = True
        return Violation(reason)

    def _hunt(self) -> bool:
        found = self._buffer.find(self._marker, _HEADER.size)
        self._hunting = found < 0
        # With no match, the tail stays: it may be the start of a greeting.
        skip = max(0, (len(self._buffer) - len(self._marker) if self._hunting else found) - _HEADER.size)
        del self._buffer[:skip]
        self.skipped += skip
        return not self._hunting


class Outbox:
    """The sending half of a stream. One thread may add while another acknowledges: each writes its own counters."""

    def __init__(self, stream: int, start: int = 0) -> None:
        self.stream = stream
        self.sent = self.acknowledged = start
        self._frames: deque[bytes] = deque()
        self._charged = self._refunded = 0

    @property
    def full(self) -> bool:
        return self._charged - self._refunded >= WINDOW

    def add(self, kind: int, payload: bytes) -> bytes:
        frame = encode(kind, self.stream, self.sent, payload)
        self._frames.append(frame)
        self._charged += len(frame) + _OVERHEAD
        self.sent += 1
        return frame

    def acknowledge(self, count: int) -> None:
        if count > self.sent:
            raise Violation("a message was acknowledged before it was sent")
        while self.acknowledged < count:
            self._refunded += len(self._frames.popleft()) + _OVERHEAD
            self.acknowledged += 1

    def replay(self, position: Position) -> list[bytes]:
        self.acknowledge(position.used)
        if not self.acknowledged <= position.received <= self.sent:
            raise Violation("a greeting asks for messages that are not held")
        return list(self._frames)[position.received - self.acknowledged :]


class Inbox:
    """The receiving half of a stream. One thread may accept while another takes."""

    def __init__(self, stream: int, start: int = 0) -> None:
        self.stream = stream
        self.received = self.used = start
        self.messages: deque[Frame] = deque()
        self._arrived = self._taken = self._reported = 0

    @property
    def position(self) -> Position:
        return Position(self.received, self.used)

    @property
    def overrun(self) -> bool:
        return self._arrived - self._taken > WINDOW + MAX_PAYLOAD + _OVERHEAD

    def accept(self, frame: Frame) -> None:
        if frame.number != self.received:
            raise Violation("a message is out of order")
        self.received += 1
        self._arrived += len(frame.payload) + _OVERHEAD
        self.messages.append(frame)

    def take(self) -> Frame:
        frame = self.messages.popleft()
        self._taken += len(frame.payload) + _OVERHEAD
        self.used += 1
        return frame

    def acknowledgement(self) -> bytes | None:
        """An ACK frame for all that was taken, once that is enough to be worth waking the sender for."""
        if self._taken - self._reported < WINDOW // 2:
            return None
        self._reported = self._taken
        return encode(ACK, self.stream, self.used)


def pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + MAX_PAYLOAD] for start in range(0, len(data), MAX_PAYLOAD))
