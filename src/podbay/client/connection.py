"""One blocking HTTP/1.1 connection, on llhttp. Importing `http.client` alone would take a quarter of `podbay exec`."""

from __future__ import annotations

import socket
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import httptools

READ_SIZE = 512 * 1024
CONNECT_SECONDS = 30


class Connection:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        host, secure = self._url.hostname or "", self._url.scheme == "https"
        # Given as text, even an ASCII name would load the IDNA codec.
        address = host.encode() if host.isascii() else host, self._url.port or (443 if secure else 80)
        self._socket = socket.create_connection(address, CONNECT_SECONDS)  # type: ignore[arg-type]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            import ssl

            self._socket = ssl.create_default_context().wrap_socket(self._socket, server_hostname=host)
        self._socket.settimeout(None)
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._reply = _Reply()
        self._parser = httptools.HttpResponseParser(self._reply)

    def request(self, method: str, path: str, headers: Mapping[str, str], body: bytes | Iterator[bytes] | None) -> int:
        """Send a request and return the status of its reply."""
        self._reply.begun = self._reply.ended = False
        length = "Transfer-Encoding: chunked" if isinstance(body, Iterator) else f"Content-Length: {len(body or b'')}"
        lines = [f"{method} {self._url.path}{path} HTTP/1.1", f"Host: {self._url.netloc}", length]
        head = "\r\n".join([*lines, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode()
        # A server that refuses an upload may stop reading it, and its reply says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            if isinstance(body, Iterator):
                self._socket.sendall(head)
                for piece in filter(None, body):
                    self._socket.sendall(b"%x\r\n%b\r\n" % (len(piece), piece))
                self._socket.sendall(b"0\r\n\r\n")
            else:
                self._socket.sendall(head + (body or b""))
        while not self._reply.begun:
            self._receive()
        return self._parser.get_status_code()

    def read(self) -> bytes:
        """Some more of the reply's body, or nothing at its end."""
        while not (self._reply.body or self._reply.ended):
            self._receive()
        return self._reply.body.popleft() if self._reply.body else b""

    def _receive(self) -> None:
        try:
            if not (count := self._socket.recv_into(self._buffer)):
                raise ConnectionError("the server closed the connection")
            self._parser.feed_data(self._buffer[:count])
        except (httptools.HttpParserError, OSError) as error:
            raise ConnectionError(str(error)) from error

    def is_reusable(self) -> bool:
        """With no request open, anything to read means that the server has closed it."""
        self._socket.setblocking(False)
        try:
            socket.socket.recv(self._socket, 1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self._socket.setblocking(True)
        return False

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self.close()


class _Reply:
    def __init__(self) -> None:
        self.begun = self.ended = False
        self.body: deque[bytes] = deque()
        self.on_body = self.body.append

    def on_headers_complete(self) -> None:
        self.begun = True

    def on_message_complete(self) -> None:
        self.ended = True
