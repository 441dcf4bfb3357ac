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
    def __init__(self, path=_CURRENT):
        """One that exists, by default this thread's."""
        self._descriptor = os.open(path, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @classmethod
    def new(cls):
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            made = cls()
        made.ip("link set lo up")
        return made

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

    def run(self, *argv, stdin=""):
        with self.entered():
            return subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="\n".join(commands))

    def join(self, address, other, other_address, name="cable"):
        """A cable with that name at both ends. Each address has its prefix length."""
        self.ip(f"link add {name} type veth peer name {name} netns {other.path}")
        for namespace, own in ((self, address), (other, other_address)):
            namespace.ip(f"address add {own} dev {name}", f"link set {name} up")
