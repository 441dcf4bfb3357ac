"""Reads a request from each line of standard input. Each ends in a line that says where its layer is, or why not."""

from __future__ import annotations

import json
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
