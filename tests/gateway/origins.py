"""The tests' own servers. Each runs on threads, and notes what it really received."""

import base64
import gzip
import hashlib
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.rig import PATIENCE


@dataclass
class Seen:
    method: str
    target: str
    headers: list
    peer: tuple
    address: str
    body: bytes = b""

    def all(self, name):
        return [value for field, value in self.headers if field.lower() == name]


@dataclass
class Log:
    """`gate` holds a response half-way until a test, or a request for /open, sets it."""

    requests: list = field(default_factory=list)
    queries: list = field(default_factory=list)
    streams: list = field(default_factory=list)
    proxied: list = field(default_factory=list)
    gate: threading.Event = field(default_factory=threading.Event)
    sent: int = 0

    @property
    def targets(self):
        return [seen.target for seen in self.requests]


class _Tcp(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, address, handler):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)

    def finish_request(self, request, peer):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, ValueError), self._secured(request) as connection:
            super().finish_request(connection, peer)

    def _secured(self, request):
        return self.context.wrap_socket(request, server_side=True) if self.context else request


@contextmanager
def serving(handler, address, world, context=None):
    """`world` has the current `log`, and the `zone` and `repositories` that some handlers use."""
    kind = socketserver.UDPServer if handler is Nameserver else _Tcp
    with kind(address, handler) as server:
        server.world, server.context = world, context
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Nameserver(socketserver.BaseRequestHandler):
    def handle(self):
        packet, door = self.request
        query = dns.message.from_wire(packet)
        question, reply = query.question[0], dns.message.make_response(query)
        name = question.name.to_text(omit_final_dot=True)
        self.server.world.log.queries.append(name)
        address = self.server.world.zone(name)
        if address is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == (dns.rdatatype.AAAA if ":" in address else dns.rdatatype.A):
            reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", question.rdtype, address))
        door.sendto(reply.to_wire(), self.client_address)


class Banner(socketserver.BaseRequestHandler):
    """Speaks first, as a database does, and then echoes. It says goodbye after the client's end has closed."""

    def handle(self):
        received = bytearray()
        self.server.world.log.streams.append(received)
        self.request.sendall(b"hello\n")
        while data := self.request.recv(65536):
            received += data
            self.request.sendall(data)
        self.request.sendall(b"goodbye\n")


class Proxy(socketserver.StreamRequestHandler):
    """An operator's proxy. Every name leads to its own address."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.world.log.proxied.append(head.decode())
        method, target, _ = head.split(b" ", 2)
        if method != b"CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nproxied")
            return
        with socket.create_connection((self.request.getsockname()[0], int(target.split(b":")[1]))) as origin:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            # One thread for both directions, since a TLS socket cannot be shared.
            other = {origin: self.request, self.request: origin}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)


class Web(BaseHTTPRequestHandler):
    """HTTP/1.1. The first segment of the path picks a `page_` method; any other path answers `ok`."""

    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def _serve(self):
        self.log = self.server.world.log
        target = self.requestline.split()[1]
        address = self.request.getsockname()[0]
        self.seen = Seen(self.command, target, self.headers.items(), self.client_address, address, self._body())
        self.log.requests.append(self.seen)
        page, _, argument = target[1:].partition("/")
        getattr(self, f"page_{page}", lambda _: self._send(b"ok"))(argument)

    def _body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def _send(self, body, status=200, **headers):
        self._begin(status, Content_Length=len(body), **headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def page_digest(self, _):
        self._send(hashlib.sha256(self.seen.body).hexdigest().encode())

    def page_zeros(self, mebibytes):
        self._begin(Content_Length=int(mebibytes) << 20)
        for _ in range(int(mebibytes)):
            self.wfile.write(bytes(1 << 20))
            self.log.sent += 1

    def page_events(self, _):
        self._begin(Content_Type="text/event-stream", Transfer_Encoding="chunked")
        self._chunk(b"data: first\n\n")
        self.log.gate.wait(4 * PATIENCE)
        self._chunk(b"data: second\n\n")
        self._chunk(b"")

    def page_open(self, _):
        self.log.gate.set()
        self._send(b"ok")

    def page_wait(self, _):
        self._send(b"ok" if self.log.gate.wait(4 * PATIENCE) else b"never opened")

    def page_redirect(self, url):
        self._send(b"", 302, Location=unquote(url))

    def page_raw(self, encoded):
        self.wfile.write(base64.urlsafe_b64decode(encoded))
        self.close_connection = True

    def page_once(self, _):
        """Hangs up on a connection's second request, as a server whose keep-alive ran out does."""
        self.close_connection = hasattr(self, "used")
        if not self.close_connection:
            self.used = True
            self._send(b"ok")

    def page_reflect(self, how):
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

    def page_git(self, rest):
        if "authorization" not in self.headers:
            return self._send(b"", 401, WWW_Authenticate='Basic realm="git"')
        path, _, query = rest.partition("?")
        env = {"GIT_PROJECT_ROOT": str(self.server.world.repositories), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "x"}
        env |= {"PATH_INFO": f"/{path}", "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env |= {"CONTENT_TYPE": self.headers.get("content-type", "")}
        output = subprocess.run(["git", "http-backend"], input=self.seen.body, env=env, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        return self._send(body, **dict(line.split(": ", 1) for line in head.decode().split("\r\n")))
