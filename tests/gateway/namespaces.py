"""Nameless network namespaces. Tests run inside them, so no packet of theirs can leave the machine."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000
_CURRENT = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), "the gateway's tests make network namespaces, which takes root")


@contextmanager
def _returning():
    with open(_CURRENT) as before:
        try:
            yield
        finally:
            _check(_libc.setns(before.fileno(), _CLONE_NEWNET))


class Namespace:
    def __init__(self):
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._descriptor = os.open(_CURRENT, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.ip("link set lo up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._descriptor)

    @contextmanager
    def entered(self):
        """Moves this thread, and so the sockets, threads and processes that it makes."""
        with _returning():
            _check(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def run(self, *argv, stdin):
        with self.entered():
            subprocess.run(argv, input=stdin, text=True, check=True)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="\n".join(commands))

    def join(self, address, other, other_address):
        """A cable named `cable` at both ends. Each address has its prefix length."""
        self.ip(f"link add cable type veth peer name cable netns {other.path}")
        for namespace, own in ((self, address), (other, other_address)):
            namespace.ip(f"address add {own} dev cable", "link set cable up")
