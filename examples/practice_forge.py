"""Scenery for coding_agent.py: a private git server on loopback, and a Podbay server that is set up to reach it.

Loopback is closed to sandboxes unless the operator pins a name to it. So as to leave your own settings alone, that is
done in a state folder of its own, whose first use takes a minute or two.
"""

import base64
import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from podbay.gateway import Authority
from podbay.gateway.certificates import Issuer

HOST = "git.example.com"
CONFIG = """\
# Written by practice_forge.py
pool.size = 0

[gateway]
hosts = {{ "{host}" = "127.0.0.1" }}
ca_files = [{ca_file}]
"""


class Git(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"agent:{self.server.token}".encode()).decode():
            return self.answer(401, b'WWW-Authenticate: Basic realm="git"', b"")
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent"}
        env |= {"PATH": os.environ["PATH"], "PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        return self.answer(200, *reply.split(b"\r\n\r\n", 1))

    do_POST = do_GET

    def answer(self, status, headers, body):
        self.wfile.write(b"HTTP/1.0 %d -\r\n%b\r\nContent-Length: %d\r\n\r\n%b" % (status, headers, len(body), body))


def git(folder, *words):
    identity = ["-c", "user.name=Practice", "-c", "user.email=practice@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True).stdout


def configure(home):
    """Point this program at the practice's own server, and return the authority that it trusts for the forge."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    config = home / "config.toml"
    if config.exists() and (text := config.read_text()) and not text.startswith(CONFIG.splitlines()[0]):
        sys.exit(f"{home} has settings of its own; name another folder")
    authority = Authority.load_or_create(home / "forge-authority.pem")
    (home / "forge.crt").write_text(authority.certificate)
    config.write_text(CONFIG.format(host=HOST, ca_file=json.dumps(str(home / "forge.crt"))))
    (home / "port").write_text("0")  # any that is free, so that your usual server keeps its own
    os.environ["PODBAY_HOME"] = str(home)
    for name in ("PODBAY_URL", "PODBAY_TOKEN"):
        os.environ.pop(name, None)
    return authority


@contextmanager
def practice(folder):
    """Yields the address of a repository that holds examples/broken, and the token that opens it."""
    if not shutil.which("git"):
        sys.exit("the practice run needs git on this machine")
    authority = configure(Path(folder).expanduser().resolve())
    with tempfile.TemporaryDirectory() as root, ThreadingHTTPServer(("127.0.0.1", 0), Git) as server:
        repository, certificate = Path(root, "stats"), Path(root, "certificate.pem")
        shutil.copytree(Path(__file__).parent / "broken", repository)
        for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add median"]):
            git(repository, *words)
        certificate.write_text(Issuer(authority.certificate, authority.key).issue(HOST))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.root, server.token = root, f"real-{secrets.token_hex(16)}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://{HOST}:{server.server_port}/stats", server.token
        finally:
            server.shutdown()
            subprocess.run([sys.executable, "-m", "podbay", "stop"], capture_output=True)
            print(f"\nThe forge's token was {server.token}. Its branches are now:")
            print(git(repository, "branch", "--format=  %(refname:short): %(subject)"), end="")
