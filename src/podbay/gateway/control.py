"""The socket between the server and the gateway process: lines of JSON, with descriptors beside them.

JSON and not pickle, because the process parses hostile bytes and the server must survive its compromise.
"""

from __future__ import annotations

import array
import asyncio
import json
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

Message = dict[str, Any]

_LONGEST = 64 << 20
_MOST_SOCKETS = 16


class Control:
    """Calls `on_message` for each message, in order. `closed` ends with the peer, or with a handler's error."""

    def __init__(self, channel: socket.socket, on_message: Callable[[Message], None]) -> None:
        channel.setblocking(False)
        self._channel, self._on_message = channel, on_message
        self._loop = asyncio.get_running_loop()
        self._incoming = bytearray()
        self._outgoing: deque[tuple[memoryview, list[socket.socket]]] = deque()
        self._sockets: deque[socket.socket] = deque()
        self.closed: asyncio.Future[Exception | None] = self._loop.create_future()
        self._loop.add_reader(channel.fileno(), self._read)

    @property
    def congested(self) -> bool:
        return bool(self._outgoing)

    def send(self, message: Message, sockets: Sequence[socket.socket] = ()) -> None:
        if self._channel.fileno() < 0:
            return
        # Copies, since the owner may close its own before a queued message leaves.
        self._outgoing.append((memoryview(json.dumps(message).encode() + b"\n"), [each.dup() for each in sockets]))
        if len(self._outgoing) == 1 and not self._write():
            self._loop.add_writer(self._channel.fileno(), self._resume)

    def take_socket(self) -> socket.socket:
        """The next socket that arrived. It comes no later than the first byte of its message."""
        return self._sockets.popleft()

    def close(self, error: Exception | None = None) -> None:
        if self._channel.fileno() < 0:
            return
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        for each in (self._channel, *self._sockets, *(each for _, queued in self._outgoing for each in queued)):
            each.close()
        self._outgoing.clear()
        if not self.closed.done():
            self.closed.set_result(error)

    def _write(self) -> bool:
        while self._outgoing:
            data, sockets = self._outgoing[0]
            numbers = array.array("i", [each.fileno() for each in sockets])
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)] if sockets else []
            try:
                sent = self._channel.sendmsg([data], rights, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return False
            except OSError as error:
                self.close(error)
                break
            for each in sockets:
                each.close()
            self._outgoing[0] = (data[sent:], [])
            if sent == len(data):
                self._outgoing.popleft()
        return True

    def _resume(self) -> None:
        if self._write() and self._channel.fileno() >= 0:
            self._loop.remove_writer(self._channel.fileno())

    def _read(self) -> None:
        try:
            data, numbers, flags, _ = socket.recv_fds(self._channel, 1 << 16, _MOST_SOCKETS)
            self._sockets.extend(socket.socket(fileno=number) for number in numbers)
            self._incoming += data
            if flags & socket.MSG_CTRUNC or len(self._sockets) > _MOST_SOCKETS or len(self._incoming) > _LONGEST:
                raise ValueError("the control socket carried more than can be taken")
            if not data:
                self.close()
            elif b"\n" in data:
                *lines, self._incoming = self._incoming.split(b"\n")
                for line in lines:
                    self._on_message(json.loads(line))
        except BlockingIOError:
            pass
        except Exception as error:
            self.close(error)
