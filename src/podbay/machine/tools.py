"""Runs the programs that set-up needs."""

from __future__ import annotations

import asyncio
import os
import re
import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from podbay.errors import OperationFailed
from podbay.machine.builds import Report

SUITE = "trixie"
_APT_STEP = re.compile(r"(?:(Get):\d+ \S+ \S+ \S+|(Unpacking|Setting up)) ([\w.+-]+)")


async def run(
    name: str,
    argv: Sequence[str | Path],
    *,
    stdin: int = DEVNULL,
    stdout: int | None = None,
    on_line: Callable[[str], None] | None = None,
) -> None:
    """Run a program to its end. If it fails, the error has its last lines of output."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=stdin,
        stdout=PIPE if stdout is None else stdout,
        stderr=STDOUT if stdout is None else PIPE,
        start_new_session=True,
        limit=2**20,
        env=os.environ | {"LC_ALL": "C", "TMPDIR": "/var/tmp"},
    )
    lines, tail = process.stdout or process.stderr, deque[str](maxlen=12)
    assert lines is not None
    try:
        async for line in lines:
            tail.append(line.decode(errors="replace").rstrip())
            if on_line:
                on_line(tail[-1])
        if await process.wait():
            raise OperationFailed(f"{name} failed:\n" + "\n".join(tail))
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            await process.communicate()


async def bootstrap(
    options: Sequence[str], target: str | Path, mirror: str | None, report: Report, *, stdout: int | None = None
) -> None:
    """Fetch Debian packages, checked against the archive's signature, and unpack or install them."""

    def on_line(line: str) -> None:
        if step := _APT_STEP.match(line):
            report(f"{'downloading' if step[1] else step[2].lower()} {step[3]}")
        elif line.startswith("I: extracting"):
            report("unpacking")

    report("reading Debian's package lists")
    argv = ["mmdebstrap", "--verbose", "--architectures=amd64", *options, SUITE, target, *([mirror] if mirror else [])]
    await run("mmdebstrap", argv, stdout=stdout, on_line=on_line)
