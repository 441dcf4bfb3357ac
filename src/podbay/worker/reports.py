"""What the worker tells the host, and the programs that it runs."""

from __future__ import annotations

import json
import subprocess
from typing import IO


class Failed(Exception):
    """A step cannot be done, for a reason that its author can mend."""


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def call(*argv: str, stdin: IO[bytes] | None = None) -> None:
    done = subprocess.run(argv, stdin=stdin or subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise Failed(done.stdout.decode(errors="replace").strip()[-1000:] or f"{argv[0]} failed")
