"""Servers for guests to reach, or not. Each runs on threads, and notes what it really received."""

from __future__ import annotations

import base64
import gzip
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol
from urllib.parse import unquote

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset


@dataclass
class Seen:
    method: str
    target: str
    headers: list[tuple[str, str]]
    peer: tuple[str, int]
    address: str
    body: bytes = b""

    def all(self, name: str) -> list[str]:
        return [value for field, value in self.headers if field.lower() == name]


@dataclass
class Log:
    """A request for /wait is held until `gate` is set."""

    requests: list[Seen] = field(default_factory=list)
    queries: list[str] = field(default_factory=list)
    streams: list[bytearray] = field(default_factory=list)
    gate: threading.Event = field(default_factory=threading.Event)

    @property
    def targets(self) -> list[str]:
        return [seen.target for seen in self.requests]


class World(Protocol):
    log: Log

    def zone(self, name: str) -> str | None: ...


class Handler(socketserver.BaseRequestHandler):
    @property
    def world(self) -> World:
        assert isinstance(self.server, _Tcp | _Udp)
        return self.server.world


class _Udp(socketserver.UDPServer):
    world: World


class _Tcp(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512
    world: World

    def __init__(self, address: tuple[str, int], handler: type[Handler], context: ssl.SSLContext | None) -> None:
        self.address_family, self._context = socket.AF_INET6 if ":" in address[0] else socket.AF_INET, context
        super().__init__(address, handler)

    def finish_request(self, request: Any, peer: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secure = self._context
        with (
            suppress(OSError, ValueError),
            secure.wrap_socket(request, server_side=True) if secure else request as line,
        ):
            super().finish_request(line, peer)


@contextmanager
def serving(
    handler: type[Handler], address: tuple[str, int], world: World, context: ssl.SSLContext | None = None
) -> Iterator[socketserver.BaseServer]:
    server = _Udp(address, handler) if handler is Nameserver else _Tcp(address, handler, context)
    with server:
        server.world = world
        threading.Thread(target=server.serve_forever, args=(0.03,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Nameserver(Handler):
    def handle(self) -> None:
        packet, door = self.request
        query = dns.message.from_wire(packet)
        question, reply = query.question[0], dns.message.make_response(query)
        name = question.name.to_text(omit_final_dot=True)
        self.world.log.queries.append(name)
        address = self.world.zone(name)
        if address is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == (dns.rdatatype.AAAA if ":" in address else dns.rdatatype.A):
            reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", question.rdtype, address))
        door.sendto(reply.to_wire(), self.client_address)


class Banner(Handler):
    """Speaks first, as a database does, and then echoes. It says goodbye after the client's end has closed."""

    def handle(self) -> None:
        received = bytearray()
        self.world.log.streams.append(received)
        self.request.sendall(b"hello\n")
        while data := self.request.recv(65536):
            received += data
            self.request.sendall(data)
        self.request.sendall(b"goodbye\n")


class Web(Handler, BaseHTTPRequestHandler):
    """HTTP/1.1. The first segment of the path picks a `page_` method; any other path answers `ok`."""

    protocol_version = "HTTP/1.1"

    def __getattr__(self, name: str) -> Callable[[], None]:
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _serve(self) -> None:
        self.log = self.world.log
        target = self.requestline.split()[1]
        address = self.request.getsockname()[0]
        self.seen = Seen(self.command, target, self.headers.items(), self.client_address, address, self._body())
        self.log.requests.append(self.seen)
        page, _, argument = target[1:].partition("/")
        getattr(self, f"page_{page}", lambda _: self._send(b"ok"))(argument)

    def _body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _begin(self, status: int = 200, **headers: object) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def _send(self, body: bytes, status: int = 200, **headers: object) -> None:
        self._begin(status, Content_Length=len(body), **headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def page_wait(self, _: str) -> None:
        self.log.gate.wait()
        self._send(b"ok")

    def page_redirect(self, url: str) -> None:
        self._send(b"", 302, Location=unquote(url))

    def page_raw(self, encoded: str) -> None:
        self.wfile.write(base64.urlsafe_b64decode(encoded))
        self.close_connection = True

    def page_reflect(self, how: str) -> None:
        credential = self.headers.get("authorization", "")
        text = f"you sent {credential}\n".encode()
        if how == "bytewise":
            self._begin(Transfer_Encoding="chunked")
            for byte in text:
                self._chunk(bytes([byte]))
            self.wfile.write(f"0\r\nX-Seen: {credential}\r\n\r\n".encode())
        elif how in ("gzip", "br"):
            self._send(gzip.compress(text), Content_Encoding=how)
        else:
            self._send(base64.b64encode(text) if how == "base64" else text, X_Seen=credential)


def raw_page(response: str) -> str:
    """The path at which `Web` answers with exactly these bytes."""
    return f"/raw/{base64.urlsafe_b64encode(response.encode()).decode()}"
