"""The program that runs the private server, and removes all trace of it when its standard input ends.

VMs outlive their server, and a command can be killed with no chance to tidy. A pipe closes however its holder ends.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from podbay import home as state
from podbay.client import local
from podbay.machine.cell import Cell


async def clear(folder: Path) -> None:
    if server := local.find(str(folder)):
        with suppress(ProcessLookupError):
            os.kill(server.pid, signal.SIGKILL)
    cells = [cell for record in folder.rglob("pids") if (cell := Cell.find(record.parent))]
    await asyncio.gather(*(cell.destroy() for cell in cells), return_exceptions=True)
    shutil.rmtree(folder, ignore_errors=True)


def main(folder: Path) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        with open(state.log_file(str(folder)), "w") as log:
            command = [sys.executable, "-P", "-m", "podbay", "serve"]
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            with suppress(BrokenPipeError):
                os.write(1, b"%d\n" % server.pid)
            sys.stdin.buffer.read()
        finally:
            server.kill()
            server.wait()
    finally:
        asyncio.run(clear(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
