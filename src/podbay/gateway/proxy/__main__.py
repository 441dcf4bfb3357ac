"""Gives up its privileges, then serves the control socket on standard input until the server goes."""

from __future__ import annotations

import ctypes
import importlib
import os
import resource
import socket

import dns.asyncbackend
import dns.rdata
import uvloop

from podbay.gateway.proxy.service import serve

_NOBODY = 65534
_PR_SET_DUMPABLE = 4


def _finish_imports() -> None:
    """Load what libraries would load at first use. If root installed them under a strict umask, only root can."""
    dns.rdata.load_all_types()  # type: ignore[no-untyped-call]
    dns.asyncbackend.set_default_backend("asyncio")
    for name in ("cryptography.hazmat.backends.openssl", "encodings.idna", "encodings.latin_1", "idna.uts46data"):
        importlib.import_module(name)


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if os.getuid() == 0:
        _finish_imports()
        os.setgroups([])
        os.setresgid(_NOBODY, _NOBODY, _NOBODY)
        os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    # Keeps secrets out of core files, and away from other processes of the same user.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise OSError("could not close the gateway's memory to other processes")
    # libuv will not close a descriptor below 3.
    uvloop.run(serve(socket.socket(fileno=os.dup(0))))


if __name__ == "__main__":
    main()
