"""A stand-in for a VM: a network namespace behind the redirect that a sandbox has.

Tests use only `run` and what is built on it, and only curl, git, node and Python's standard library.
"""

import asyncio
import os
import socket
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass

from podbay.gateway import Doors, trust_environment
from tests.gateway.namespaces import Namespace

DOOR = "198.19.255.1"
_RULES = """
table inet sandbox {
    chain arrive {
        type nat hook prerouting priority dstnat
        meta l4proto tcp redirect to :15001
        udp dport 53 redirect to :53
    }
    chain enter {
        type filter hook input priority filter; policy drop
        tcp dport 15001 accept
        udp dport 53 accept
    }
}
"""
_PRELUDE = """
import http.client, os, socket, ssl, sys

def tls(host, port=443, name=None, alpn=None):
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(alpn or ["http/1.1"])
    return context.wrap_socket(socket.create_connection((host, port), 20), server_hostname=name or host)

def answer(connection):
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


@dataclass
class Result:
    code: int
    out: str
    err: str


class Guest:
    def __init__(self, namespace, folder, roots):
        self._namespace, self._folder = namespace, folder
        (folder / "resolv.conf").write_text(f"nameserver {DOOR}\n")
        (folder / "roots.pem").write_text(roots)
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), **trust_environment(str(folder / "roots.pem"))}

    async def run(self, *argv, env=None):
        resolver = ("--ro-bind", str(self._folder / "resolv.conf"), os.path.realpath("/etc/resolv.conf"))
        process = await asyncio.create_subprocess_exec(
            *("nsenter", f"--net={self._namespace.path}", "bwrap", "--die-with-parent", "--dev-bind", "/", "/"),
            *(*resolver, "--chdir", str(self._folder), *argv),
            env=self._env | (env or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 120)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return Result(process.returncode, out.decode(errors="replace"), err.decode(errors="replace"))

    async def curl(self, *arguments):
        return await self.run("curl", "-sS", "--max-time", "30", *arguments)

    async def status(self, *arguments):
        """The status and the gateway's reason, such as `200` or `403 no_rule`."""
        result = await self.curl("-o", "/dev/null", "-w", "%{http_code} %header{x-podbay-reason}", *arguments)
        return result.out.strip()

    async def python(self, code):
        """The lines that it prints. It has `tls`, `answer` and `rest` from the prelude."""
        return _lines(await self.run(sys.executable, "-IS", "-c", _PRELUDE + textwrap.dedent(code)))

    async def node(self, code):
        return _lines(await self.run("node", "-e", code))


def _lines(result):
    assert result.code == 0, result.err
    return result.out.splitlines()


@contextmanager
def stand_in(folder, roots):
    """A guest and its doors."""
    with Namespace() as outside, Namespace() as inside:
        outside.join(f"{DOOR}/30", inside, "198.19.255.2/30")
        inside.ip(f"route add default via {DOOR}")
        outside.run("nft", "-f", "-", stdin=_RULES)
        with outside.entered():
            doors = Doors(socket.create_server((DOOR, 15001), backlog=512), socket.socket(type=socket.SOCK_DGRAM))
            doors.dns.bind((DOOR, 53))
        yield Guest(inside, folder, roots), doors
