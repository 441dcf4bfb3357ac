"""Gives up its privileges, then serves the control socket on standard input until the server goes."""

from __future__ import annotations

import importlib
import os
import resource
import socket
import sys

import dns.asyncbackend
import dns.rdata
import uvloop

from podbay import linux
from podbay.gateway.proxy import seccomp
from podbay.gateway.proxy.service import serve

_NOBODY = 65534
_PR_SET_DUMPABLE = 4


def _finish_imports() -> None:
    """Load what libraries would load at first use. If root installed them under a strict umask, only root can."""
    dns.rdata.load_all_types()  # type: ignore[no-untyped-call]
    dns.asyncbackend.set_default_backend("asyncio")
    for name in ("cryptography.hazmat.backends.openssl", "encodings.idna", "encodings.latin_1", "idna.uts46data"):
        importlib.import_module(name)


def _become(user: int) -> None:
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)


def main(user: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if os.getuid() == 0:
        _finish_imports()
        try:
            _become(user)
        except OSError:  # The root of a container has too few ids.
            _become(_NOBODY)
    # Keeps secrets out of core files, and away from other processes of the same user.
    linux.check(linux.libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0), "closing the gateway's memory")
    seccomp.confine()
    # libuv will not close a descriptor below 3.
    uvloop.run(serve(socket.socket(fileno=os.dup(0))))


if __name__ == "__main__":
    main(int(sys.argv[1]))
