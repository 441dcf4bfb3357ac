"""The two devices that can carry the channel: a virtio serial port under QEMU, and vsock under Firecracker."""

from __future__ import annotations

import os
import select
import socket
import time
from contextlib import suppress
from typing import Protocol

from podbay import wire

_SERIAL_PORTS = "/sys/class/virtio-ports"
_PAGE = 4096
# The kernel scatters a larger packet over several buffers, and Firecracker before 1.14 sends the first of those twice
# when the host is slow to read.
_VSOCK_PACKET = 7 * _PAGE


class Port(Protocol):
    def read(self) -> bytes | memoryview:
        """Wait for bytes from the host. An empty result means that a connection has ended."""

    def write(self, data: bytes) -> None:
        """Send `data`, or as much as the connection takes before it ends. Replay makes up for the rest."""


def open_port() -> Port:
    return Vsock() if os.environ.get("podbay_port") == "vsock" else Serial()  # noqa: SIM112


class Serial:
    def __init__(self) -> None:
        self._descriptor = self._open()
        # The driver fills one page for each read. A vector of pages drains many of them in one system call.
        self._buffer = memoryview(bytearray(wire.MAX_PAYLOAD + _PAGE))
        self._pages = [self._buffer[start : start + _PAGE] for start in range(0, len(self._buffer), _PAGE)]
        self._ready = select.poll()
        self._ready.register(self._descriptor, select.POLLIN)
        # With no host connected, a level-triggered poll would report a hang-up at once, for ever.
        self._connected, self._writable = select.epoll(), select.epoll()
        self._connected.register(self._descriptor, select.EPOLLIN | select.EPOLLET)
        self._writable.register(self._descriptor, select.EPOLLOUT | select.EPOLLET)

    @staticmethod
    def _open() -> int:
        while True:
            with suppress(OSError, IndexError):
                return os.open(f"/dev/{os.listdir(_SERIAL_PORTS)[0]}", os.O_RDWR | os.O_NONBLOCK)
            time.sleep(0.01)

    def read(self) -> memoryview:
        while True:
            self._ready.poll()
            try:
                if count := os.readv(self._descriptor, self._pages):
                    return self._buffer[:count]
            except BlockingIOError:
                continue
            self._connected.poll()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                self._writable.poll(1)


class Vsock:
    def __init__(self) -> None:
        self._listener = socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM)
        self._listener.bind((socket.VMADDR_CID_ANY, wire.VSOCK_PORT))
        self._listener.listen()
        self._connection: socket.socket | None = None

    def read(self) -> bytes:
        while self._connection is None:
            self._connection = self._accept()
        with suppress(OSError):
            if data := self._connection.recv(wire.MAX_PAYLOAD):
                return data
        # A writer may still hold it, so it is closed by its last reference and its number is not used again too soon.
        self._hang_up(self._connection)
        self._connection = None
        return b""

    def _accept(self) -> socket.socket | None:
        """The next connection, if it is the host's and it lives: the host waits for the echo of its first byte."""
        connection, (peer, _) = self._listener.accept()
        with suppress(OSError):
            if peer == socket.VMADDR_CID_HOST and connection.send(connection.recv(1)):
                return connection
        self._hang_up(connection)
        return None

    @staticmethod
    def _hang_up(connection: socket.socket) -> None:
        """A snapshot resets a connection in the guest alone. Only a shutdown, not a close, then tells the host."""
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def write(self, data: bytes) -> None:
        if connection := self._connection:
            with suppress(OSError):
                for start in range(0, len(data), _VSOCK_PACKET):
                    connection.sendall(memoryview(data)[start : start + _VSOCK_PACKET])
