"""Sets the stage, and makes the checks one after another."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from podbay.errors import OperationFailed
from podbay.machine.builds import Report
from podbay.verify import enclosure, installation, server
from podbay.verify.canaries import Canaries
from podbay.verify.probe import PATIENCE
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Check, Failed, Outcome, Unmade
from podbay.verify.waiting import bounded, until

_LONGEST = 4 * PATIENCE


def run(home: Path, checks: Sequence[Check], report: Report) -> Generator[Outcome]:
    """Call this from a process's only thread. It leaves the process in the enclosure, with no network."""
    try:
        yield from _run(home, checks, report)
    except Unmade as error:
        raise OperationFailed(f"the checks could not be made: {error}") from None


def _run(home: Path, checks: Sequence[Check], report: Report) -> Generator[Outcome]:
    os.umask(0o022)  # as in a server: VMMs read images under uids of their own
    installed = asyncio.run(installation.prepare(home, report))
    until("the preparation's threads end", lambda: len(os.listdir("/proc/self/task")) == 1)
    enclosure.enter()
    who = "an ordinary user" if os.geteuid() else "root"
    report(f"checking {home}, on the {installed.origin.driver.name} runtime, as {who}")
    with Canaries(installed.authority) as canaries, server.running(installed) as private, ExitStack() as lasting:
        stage = Stage(installed, private, canaries, lasting)
        for early in dict.fromkeys(check.early for check in checks if check.early):
            with suppress(Exception), bounded(_LONGEST):  # its checks try again, and report it
                stage.scene(early)
        for check in checks:
            yield _make(check, stage)


def _make(check: Check, stage: Stage) -> Outcome:
    try:
        with bounded(_LONGEST), stage.turn():
            check.run(stage)
    except Failed as failure:
        return Outcome(check.name, check.category, False, str(failure))
    except Exception as error:
        cause = error if isinstance(error, Unmade) else f"{type(error).__name__}: {error}"
        return Outcome(check.name, check.category, False, f"could not be made: {cause}"[:1000])
    return Outcome(check.name, check.category, True, check.promise)
