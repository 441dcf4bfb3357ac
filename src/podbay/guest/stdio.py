"""A child's standard streams, as pipes or a terminal, and the relay between those and a stream of the channel."""

from __future__ import annotations

import fcntl
import os
import select
import struct
import termios
import time
from collections.abc import Sequence

from podbay import wire
from podbay.guest.link import Closed, Stream
from podbay.guest.users import ROOT, User

_DEFAULT_PIPE = 65536
_END_OF_FILE = b"\x04"


class Stdio:
    def __init__(self, stream: Stream, user: User, *, stdin: bool, size: Sequence[int] | None = None) -> None:
        self._stream = stream
        self._pending = b""
        self._input: int | None = None
        self.outputs: dict[int, int] = {}
        """The descriptors that are still open for reading, each with the kind of frame that it becomes."""
        self.terminal: int | None = None
        self.child: Sequence[int] | str
        if size:
            self.terminal, other = os.openpty()
            self.resize(size)
            self._input, self.outputs[self.terminal] = os.dup(self.terminal), wire.DATA
            self.child, self._theirs = os.ttyname(other), [other]
        else:
            (reader, self._input), out, err = os.pipe(), os.pipe(), os.pipe()
            self.outputs = {out[0]: wire.DATA, err[0]: wire.ERRORS}
            self.child = self._theirs = [reader, out[1], err[1]]
            if not stdin:
                self._close_input()
        if self._input is not None:
            os.set_blocking(self._input, False)
        if user is not ROOT:
            # Opening /dev/stdout checks the pipe's owner.
            for descriptor in self._theirs:
                os.fchown(descriptor, user.uid, user.gid)

    def resize(self, size: Sequence[int]) -> None:
        if self.terminal is not None:
            columns, rows = size
            fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def handed_over(self) -> None:
        while self._theirs:
            os.close(self._theirs.pop())

    def relay(self, until: int, deadline: float | None) -> bool:
        """Move bytes both ways until the descriptor `until` is readable (true) or the deadline has passed (false)."""
        while deadline is None or time.monotonic() < deadline:
            if until in self._step(until, deadline):
                return True
        return False

    def drain(self, patience: float) -> None:
        """After the child's exit, send all that it wrote. Its own children get `patience` to close the pipes."""
        self._close_input()
        for descriptor in list(self.outputs):
            owed = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, b"\0\0\0\0"))[0]
            while owed > 0 and (count := self._forward(descriptor)):
                owed -= count
        deadline = time.monotonic() + patience
        while self.outputs and time.monotonic() < deadline:
            if self._stream.outbox.full:
                started = time.monotonic()
                self._stream.wait()
                # A terminal cannot say how much it holds, so time spent waiting for the host does not count.
                deadline += (time.monotonic() - started) * (self.terminal is not None)
            self._step(None, deadline)

    def discard(self) -> None:
        """Swallow what background children still write. Closing the pipes would kill them with SIGPIPE."""
        while self.outputs:
            poll = select.poll()
            for descriptor in self.outputs:
                poll.register(descriptor, select.POLLIN)
            for descriptor, _ in poll.poll():
                self._read(descriptor)

    def close(self) -> None:
        self.handed_over()
        self._close_input()
        self.terminal = None
        while self.outputs:
            os.close(self.outputs.popitem()[0])

    def _step(self, until: int | None, deadline: float | None) -> dict[int, int]:
        stream = self._stream
        if stream.closed:
            raise Closed
        self._feed()
        poll = select.poll()
        poll.register(stream.bell, select.POLLIN)
        if until is not None:
            poll.register(until, select.POLLIN)
        if self._pending and self._input is not None:
            poll.register(self._input, select.POLLOUT)
        if not stream.outbox.full:
            for descriptor in self.outputs:
                poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(deadline and min(max(0, deadline - time.monotonic()), 3600) * 1000))
        for descriptor, events in ready.items():
            if descriptor == stream.bell:
                os.eventfd_read(descriptor)
            elif descriptor == self._input and events & (select.POLLHUP | select.POLLERR):
                self._close_input()
            elif descriptor in self.outputs and not stream.outbox.full:
                self._forward(descriptor)
        return ready

    def _feed(self) -> None:
        """Pass on the host's input while the child takes it. Input that can have no reader is dropped."""
        while self._pending or self._stream.inbox.messages:
            if not self._pending:
                frame = self._stream.receive()
                if frame.kind == wire.END and self.terminal is None:
                    self._close_input()
                    continue
                self._pending = _END_OF_FILE if frame.kind == wire.END else frame.payload
            try:
                self._pending = b"" if self._input is None else self._pending[os.write(self._input, self._pending) :]
            except BlockingIOError:
                return
            except OSError:
                self._close_input()

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def _forward(self, descriptor: int) -> int:
        kind = self.outputs[descriptor]
        if data := self._read(descriptor):
            if len(data) == _DEFAULT_PIPE and self.terminal is None:
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1024 * 1024)
            self._stream.send(kind, data)
        return len(data)

    def _read(self, descriptor: int) -> bytes:
        try:
            data = os.read(descriptor, wire.MAX_PAYLOAD)
        except BlockingIOError:
            return b""
        except OSError:  # a terminal's way of saying that the other side has gone
            data = b""
        if not data:
            del self.outputs[descriptor]
            if descriptor == self.terminal:
                # Closing the last descriptor would hang up on a child that has only closed its streams.
                self.terminal, self._theirs = None, [descriptor]
            else:
                os.close(descriptor)
        return data
