"""The agent's end of the channel. One thread reads, and each stream is served by a worker thread of its own.

Workers block freely, so a file on a hung mount holds up one stream and no other.
"""

from __future__ import annotations

import errno
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from podbay import wire
from podbay.guest.ports import Port
from podbay.wire import Frame, Json

Operation = Callable[["Stream", Json], Json | None]
"""Serves one request. It returns the result, or None if it has sent that itself."""

_IDLE_WORKERS = 8


class Closed(Exception):
    """The host no longer wants this stream."""


class Stream:
    def __init__(self, link: Link, number: int) -> None:
        self.inbox, self.outbox = wire.Inbox(number), wire.Outbox(number)
        self.closed = False
        self.bell = -1
        """An eventfd that is readable when something has happened to the stream."""
        self._link = link

    def wait(self, timeout: float | None = None, readable: int | None = None) -> None:
        """Sleep until the stream may have changed, or `readable` is."""
        if not self.closed:
            poll = select.poll()
            for descriptor in (self.bell,) if readable is None else (self.bell, readable):
                poll.register(descriptor, select.POLLIN)
            if any(ready == self.bell for ready, _ in poll.poll(timeout and timeout * 1000)):
                os.eventfd_read(self.bell)
        if self.closed:
            raise Closed

    def send(self, kind: int, payload: bytes) -> None:
        while self.outbox.full:
            self.wait()
        with self._link.sending:
            if self.closed:
                raise Closed
            self._link.write(self.outbox.add(kind, payload))

    def note(self, value: Json) -> None:
        self.send(wire.NOTE, wire.to_note(value))

    def end(self, result: Json) -> None:
        self.send(wire.END, wire.to_note(result))

    def receive(self) -> Frame:
        while not self.inbox.messages:
            self.wait()
        frame = self.inbox.take()
        if acknowledgement := self.inbox.acknowledgement():
            with self._link.sending:
                if not self.closed:
                    self._link.write(acknowledgement)
        return frame

    def data(self) -> Iterator[bytes]:
        while (frame := self.receive()).kind != wire.END:
            yield frame.payload

    def request(self) -> Json:
        parts = []
        while (frame := self.receive()).kind == wire.PART:
            parts.append(frame.payload)
        return wire.from_note(b"".join((*parts, frame.payload)))

    def ring(self) -> None:
        # A worker that has just let go of its bell may be rung once more. That is harmless, since bells never close.
        if (bell := self.bell) >= 0:
            os.eventfd_write(bell, 1)


class Link:
    def __init__(self, port: Port, operations: dict[str, Operation]) -> None:
        self.sending = threading.Lock()
        self._port = port
        self._operations = operations
        self._greeted = False
        self._streams: dict[int, Stream] = {}
        self._idle: list[_Worker] = []
        self._bells: list[int] = []

    def write(self, frame: bytes) -> None:
        if self._greeted:
            self._port.write(frame)

    def serve(self) -> None:
        self._idle += [_Worker(self._work) for _ in range(2)]
        parser = wire.Parser()
        while True:
            if not (data := self._port.read()):
                self._greeted, parser = False, wire.Parser()
            parser.feed(data)
            while True:
                try:
                    frame = parser.next()
                except wire.Violation:
                    continue
                if frame is None:
                    break
                self._dispatch(frame)

    def _dispatch(self, frame: Frame) -> None:
        stream = self._streams.get(frame.stream)
        if frame.kind == wire.TIME:
            time.clock_settime_ns(time.CLOCK_REALTIME, wire.CLOCK.unpack(frame.payload)[0])
        elif frame.kind == wire.HELLO:
            self._greet(*wire.decode_hello(frame.payload))
        elif frame.kind == wire.CLOSE:
            self._close(frame.stream)
        elif frame.kind == wire.ACK:
            if stream:
                stream.outbox.acknowledge(frame.number)
                stream.ring()
        elif stream:
            stream.inbox.accept(frame)
            stream.ring()
        elif frame.number == 0:
            stream = self._streams[frame.stream] = Stream(self, frame.stream)
            stream.inbox.accept(frame)
            (self._idle.pop() if self._idle else _Worker(self._work)).assign(stream)

    def _close(self, number: int) -> None:
        if stream := self._streams.pop(number, None):
            stream.closed = True
            stream.ring()

    def _greet(self, epoch: bytes, positions: dict[int, wire.Position]) -> None:
        with self.sending:
            replay: list[bytes] = []
            for number, stream in list(self._streams.items()):
                try:
                    replay += stream.outbox.replay(positions[number])
                    stream.ring()
                except (KeyError, wire.Violation):
                    self._close(number)
            self._greeted = True
            self.write(wire.encode_hello(epoch, {n: stream.inbox.position for n, stream in self._streams.items()}))
            for frame in replay:
                self.write(frame)

    def _work(self, worker: _Worker) -> None:
        try:
            bell = self._bells.pop()
        except IndexError:
            bell = os.eventfd(0, os.EFD_CLOEXEC)
        while True:
            stream = worker.next()
            stream.bell = bell
            with suppress(Closed):
                if (result := self._perform(stream)) is not None:
                    stream.end(result)
            stream.bell = -1
            if len(self._idle) >= _IDLE_WORKERS:
                self._bells.append(bell)
                return
            self._idle.append(worker)

    def _perform(self, stream: Stream) -> Json | None:
        try:
            request = stream.request()
            return self._operations[request["op"]](stream, request)
        except Closed:
            raise
        except OSError as error:
            subject = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
            return {"errno": error.errno or errno.EIO, "error": f"{subject}{error.strerror or error}"[:2000]}
        except Exception as error:
            return {"errno": errno.EIO, "error": f"the agent failed: {error!r}"[:2000]}


class _Worker:
    def __init__(self, work: Callable[[_Worker], None]) -> None:
        self._stream: list[Stream] = []
        self._assigned = threading.Lock()
        self._assigned.acquire()
        threading.Thread(target=work, args=(self,)).start()

    def assign(self, stream: Stream) -> None:
        self._stream.append(stream)
        self._assigned.release()

    def next(self) -> Stream:
        self._assigned.acquire()
        return self._stream.pop()
