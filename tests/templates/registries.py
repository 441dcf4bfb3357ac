"""Debian's registry on loopback, and a front for it that hands out tokens and redirects as the large ones do."""

import base64
import json
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.rig import require_programs, until
from tests.templates.images import INDEX, MANIFEST

LOGIN = ("alice", "open sesame")
_HTPASSWD = "alice:$2b$04$lQ7HaAy82ZDgq8hbGbRd6uCH4mhV2Yj5saCC2Vs6NHyaAra7VRDSq\n"


class Registry:
    def __init__(self, folder, *, locked=False):
        """All that share a folder have the same images."""
        require_programs(**{"docker-registry": "docker-registry"})
        self._folder, self._locked = folder, locked

    def __enter__(self):
        (self._folder / "htpasswd").write_text(_HTPASSWD)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "storage")}},
            "http": {"addr": "127.0.0.1:0"},
        }
        if self._locked:
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(self._folder / "htpasswd")}}
        (path := self._folder / f"{self._locked}.yml").write_text(json.dumps(config))
        with (log := path.with_suffix(".log")).open("w") as output:
            self._process = subprocess.Popen(["docker-registry", "serve", path], stdout=output, stderr=output)
        self.host = until(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()))[1]
        self.http = httpx.Client(base_url=f"http://{self.host}/v2", trust_env=False, timeout=600)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def push(self, name, *images):
        """Several images become one index."""
        repository, _, tag = name.partition(":")
        for image in images:
            for digest, data in image.blobs.items():
                place = httpx.URL(self.http.post(f"/{repository}/blobs/uploads/").headers["Location"])
                self.http.put(place.copy_add_param("digest", digest), content=data).raise_for_status()
            self._put(repository, tag if len(images) == 1 else image.descriptor["digest"], image.manifest, MANIFEST)
        if len(images) > 1:
            index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": [image.descriptor for image in images]}
            self._put(repository, tag, json.dumps(index), INDEX)

    def _put(self, repository, version, text, kind):
        self.http.put(
            f"/{repository}/manifests/{version}", content=text, headers={"Content-Type": kind}
        ).raise_for_status()


@contextmanager
def serving(answer, context=None):
    """`answer` takes a request and gives a status, headers and a body. Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def with_tokens(registry, blobs_at):
    """Blobs are redirected to the URL `blobs_at`, with their path after it."""

    def answer(request):
        given = request.headers.get("Authorization")
        if request.path.startswith("/token?"):
            right = given == f"Basic {base64.b64encode(':'.join(LOGIN).encode()).decode()}" and "pull" in request.path
            return (200, {}, b'{"token": "granted"}') if right else (401, {}, b"")
        if given != "Bearer granted":
            return 401, {"WWW-Authenticate": f'Bearer realm="https://{request.headers["Host"]}/token",service="x"'}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": blobs_at + request.path}, b""
        found = registry.http.get(request.path.removeprefix("/v2"), headers={"Accept": request.headers["Accept"]})
        return (
            found.status_code,
            {"Docker-Content-Digest": found.headers.get("Docker-Content-Digest", "")},
            found.content,
        )

    return answer
