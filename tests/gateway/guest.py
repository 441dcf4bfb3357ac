"""What tests do in a sandbox, as root, with the programs of the base template."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

from tests.gateway.world import BANNER_PORT
from tests.rig import PATIENCE

_PRELUDE = f"""
import functools, os, socket, sys
socket.setdefaulttimeout({PATIENCE})

@functools.cache
def trusting():
    import ssl
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context

def tls(host, port=443, name=None, alpn=None):
    context = trusting()
    context.set_alpn_protocols(alpn or ["http/1.1"])
    return context.wrap_socket(socket.create_connection((host, port)), server_hostname=name or host)

def answer(connection):
    import http.client
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.getheader("x-podbay-reason"), response.read()

def rest(connection):
    data = b""
    try:
        while piece := connection.recv(65536):
            data += piece
    except ConnectionError:
        pass
    return data
"""


class Guest:
    def __init__(self, sandbox):
        self.sandbox, self.id = sandbox, sandbox.id
        self._earlier = 0

    def reset(self):
        """For the next test: no rules, and an audit that starts here."""
        self.allow()
        self._earlier = len(self.sandbox.audit())

    def allow(self, *rules, **more):
        self.sandbox.set_network(allow=rules, **more)

    def audit(self, *kinds):
        return [each for each in self.sandbox.audit()[self._earlier :] if not kinds or each.kind in kinds]

    def run(self, *argv, **options):
        return self.sandbox.run(argv, timeout=4 * PATIENCE, **options)

    def shell(self, script):
        """What it prints. Every command must succeed."""
        return self.run("bash", "-ec", script, check=True).stdout

    def curl(self, *arguments):
        return self.run("curl", "-sS", "--max-time", PATIENCE, *arguments)

    def status(self, *arguments):
        """The status and the gateway's reason, such as `200` or `403 no_rule`."""
        return self.statuses(arguments)[0]

    def statuses(self, *requests):
        """The same for each of several URLs or lists of arguments. One curl does all, to start it once."""
        words = []
        for request in requests:
            words += ["--next", "--max-time", PATIENCE, "-o", "/dev/null"]
            words += ["-w", "%{http_code} %header{x-podbay-reason}\n"]
            words += [request] if isinstance(request, str) else request
        return [line.strip() for line in self.curl(*words[1:]).stdout.splitlines()]

    def python(self, code):
        """The lines that it prints. It has `tls`, `answer` and `rest` from the prelude."""
        return self.run("python3", "-IS", "-c", _PRELUDE + textwrap.dedent(code), check=True).stdout.splitlines()

    def banner(self, host):
        """What the origin that speaks first says, or nothing if the gateway hangs up."""
        return self.shell(f"head -n 1 </dev/tcp/{host}/{BANNER_PORT} || true")

    def node(self, code):
        return self.run("node", "-e", code, check=True).stdout.splitlines()


def meanwhile(work, *arguments):
    """A future of its result. The thread is new, and so is in the caller's network namespace."""
    threads = ThreadPoolExecutor(1)
    future = threads.submit(work, *arguments)
    threads.shutdown(wait=False)
    return future
