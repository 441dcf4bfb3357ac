"""Reads a request from each line that the host sends. Each ends in a line that says where its layer is, or why not.

It is started before its machine is saved, and waits there for the one connection of each copy.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Callable

from podbay.wire import Json
from podbay.worker import accounts, copying, roots, running, unpacking
from podbay.worker.reports import Failed, report

OPERATIONS: dict[str, Callable[[Json], Json]] = {
    "unpack": unpacking.unpack_layer,
    "salvage": unpacking.salvage_disk,
    "run": running.run,
    "copy": copying.copy,
    "folder": copying.make_folder,
    "account": accounts.add,
}


def main() -> None:
    roots.prepare()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(sys.argv[1])
        listener.listen()
        with listener.accept()[0] as host:
            for descriptor in (0, 1):
                os.dup2(host.fileno(), descriptor)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            report(layer=OPERATIONS[request["op"]](request))
        except OSError as error:
            subject = f"{error.filename2 or error.filename}: " if error.filename else ""
            report(error=f"{subject}{error.strerror or error}")
        except Failed as error:
            report(error=str(error))
        except Exception as error:  # the decompressors have errors of their own
            report(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
