"""Carries every connection to one place. As an HTTPS proxy it stands in for wildcard DNS."""

import select
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relay(dial, *, as_proxy=False):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if as_proxy:
                while self.rfile.readline().strip():
                    pass
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with dial() as onward, suppress(OSError):
                other = {self.request: onward, onward: self.request}
                while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
