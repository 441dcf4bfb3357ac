"""Carries a connection to one of the guest's own sockets over a stream of the channel."""

from __future__ import annotations

import errno
import os
import select
import socket
from contextlib import suppress

from podbay import linux, wire
from podbay.guest.link import Closed, Stream
from podbay.wire import Json

_CONNECT_SECONDS = 10


def connect(stream: Stream, request: Json) -> Json:
    """The host's END closes the sending half. An empty note tells the host that the guest has closed its own."""
    with _dial(request["address"], request["loopback"]) as peer:
        peer.setblocking(False)
        stream.note({})
        _Relay(stream, peer).run()
    return {}


def _dial(address: int | str, loopback: bool) -> socket.socket:
    # As bytes, a host needs no codec, which the agent could no longer import.
    outer = (socket.AF_INET, (linux.GUEST_ADDRESS.encode(), address))
    places: list[tuple[int, tuple[bytes, int | str] | str]] = [outer]
    if isinstance(address, str):
        places = [(socket.AF_UNIX, address)]
    elif loopback:
        places = [(socket.AF_INET, (b"127.0.0.1", address)), (socket.AF_INET6, (b"::1", address)), outer]
    for family, place in places:
        with suppress(OSError), socket.socket(family) as peer:
            peer.settimeout(_CONNECT_SECONDS)
            peer.connect(place)
            if family != socket.AF_UNIX:
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return socket.socket(fileno=peer.detach())
    raise OSError(errno.ECONNREFUSED, "nothing is listening")


class _Relay:
    def __init__(self, stream: Stream, peer: socket.socket) -> None:
        self._stream, self._peer = stream, peer
        self._pending = b""
        self._reading = self._writing = True

    def run(self) -> None:
        stream = self._stream
        while True:
            if stream.closed:
                raise Closed
            self._feed()
            if not (self._reading or self._writing):
                return
            wanted = select.POLLIN * (self._reading and not stream.outbox.full) | select.POLLOUT * bool(self._pending)
            poll = select.poll()
            poll.register(stream.bell, select.POLLIN)
            if wanted:  # a hang-up is reported whatever was asked for
                poll.register(self._peer, wanted)
            for descriptor, _ in poll.poll():
                if descriptor == stream.bell:
                    os.eventfd_read(descriptor)
                elif wanted & select.POLLIN:
                    self._forward()

    def _feed(self) -> None:
        """Input that can have no reader is dropped, so that an early answer still gets through."""
        while self._pending or self._stream.inbox.messages:
            frame = None if self._pending else self._stream.receive()
            try:
                if frame and frame.kind == wire.END:
                    self._writing = False
                    self._peer.shutdown(socket.SHUT_WR)
                elif self._writing:
                    self._pending = frame.payload if frame else self._pending
                    self._pending = self._pending[self._peer.send(self._pending) :]
            except BlockingIOError:
                return
            except OSError:
                self._pending, self._writing = b"", False

    def _forward(self) -> None:
        with suppress(BlockingIOError):
            if data := self._peer.recv(wire.MAX_PAYLOAD):
                self._stream.send(wire.DATA, data)
            else:
                self._reading = False
                self._stream.note({})
