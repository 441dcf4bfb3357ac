"""Gives up its privileges, then serves the control socket on standard input until the server goes."""

from __future__ import annotations

import ctypes
import os
import resource
import socket

import uvloop

from podbay.gateway.proxy.service import serve

_NOBODY = 65534
_PR_SET_DUMPABLE = 4


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if os.getuid() == 0:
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
