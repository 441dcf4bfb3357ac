"""A process that has imported Jupyter and the libraries, and forks a kernel on request. That takes seconds off each."""

from __future__ import annotations

import importlib
import json
import os
import signal
import site
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

_PRELOADED = ("numpy", "pandas", "matplotlib.pyplot", "PIL.Image", "ipykernel.kernelapp")


def _installed() -> int:
    """Changes when pip installs something. The folder has to exist at the start, to be on the search path."""
    return os.stat(site.getsitepackages()[0]).st_mtime_ns


class Nursery:
    """Make it before any thread."""

    def __init__(self, unwanted: int) -> None:
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        importlib.import_module("jupyter_client.session")
        ours, theirs = socket.socketpair()
        if not os.fork():
            os.close(unwanted)
            ours.close()
            _breed(theirs)
        theirs.close()
        self._line, self._lock = ours.makefile("rw"), threading.Lock()

    def start(self, connection_file: str, cwd: str) -> int:
        with self._lock:
            print(json.dumps([connection_file, cwd]), file=self._line, flush=True)
            if not (pid := self._line.readline()):
                os._exit(1)  # the next request starts both afresh
            return int(pid)


def _breed(requests: socket.socket) -> NoReturn:
    seen = _installed()
    for name in _PRELOADED:
        with suppress(ImportError):
            importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in requests.makefile():
        if pid := os.fork():
            requests.sendall(b"%d\n" % pid)
            continue
        try:
            os.close(requests.detach())
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            arguments = json.loads(line)
            if _installed() != seen:  # what is loaded here may be out of date
                os.execv(sys.executable, [sys.executable, "-m", f"{__package__}.kernel", *arguments])
            importlib.import_module(".kernel", __package__).run(*arguments)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    os._exit(0)
