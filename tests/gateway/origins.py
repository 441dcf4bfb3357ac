"""What the tests' servers do beyond those of `podbay verify`."""

import hashlib
import select
import socket
import socketserver
import subprocess
from dataclasses import dataclass, field

from podbay.verify import origins
from tests.rig import PATIENCE


@dataclass
class Log(origins.Log):
    """A request for /open sets the `gate` too."""

    proxied: list = field(default_factory=list)
    sent: int = 0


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


class Web(origins.Web):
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

    def page_once(self, _):
        """Hangs up on a connection's second request, as a server whose keep-alive ran out does."""
        self.close_connection = hasattr(self, "used")
        if not self.close_connection:
            self.used = True
            self._send(b"ok")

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
