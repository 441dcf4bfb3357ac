"""Stands in for the site that Firecracker's releases are downloaded from."""

import hashlib
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


def archive(program, name="release-v1.12.1-x86_64/firecracker-v1.12.1-x86_64"):
    """Laid out as the makers' are, with a file of debug symbols whose name starts the same."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for path, content in ((f"{name}.debug", b"symbols"), (name, program)):
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@contextmanager
def published(content):
    """Yields the settings that lead to `content`. Like the real site, this answers with a redirect."""

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response({"/release.tgz": 302, "/stored": 200}.get(self.path, 404))
            self.send_header("Location", "/stored")
            self.end_headers()
            self.wfile.write(content if self.path == "/stored" else b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,)).start()
        try:
            yield {
                "url": f"http://127.0.0.1:{site.server_port}/release.tgz",
                "sha256": hashlib.sha256(content).hexdigest(),
            }
        finally:
            site.shutdown()
