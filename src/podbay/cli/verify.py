"""`podbay verify`. Like the server's commands, it imports the server's code only when it is run."""

from __future__ import annotations

import os
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from podbay import home as state
from podbay import prerequisites
from podbay.cli import options
from podbay.cli.options import Perform


def verify(parser: ArgumentParser) -> Perform:
    parser.add_argument(
        "checks",
        nargs="*",
        metavar="CHECK",
        help="a category, a check, or a pattern such as 'jail.host_*' (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="list the checks, and make none")
    options.add_json(parser)
    return _perform


def _perform(arguments: Namespace) -> int:
    prerequisites.require_linux()
    from podbay.verify import checks, runner

    chosen = checks.select(arguments.checks)
    if arguments.list:
        listed = [{"name": each.name, "category": each.category, "detail": each.promise} for each in chosen]
        options.show(arguments, listed, check="name", detail="detail")
        return 0
    prerequisites.ensure()
    if urlsplit(os.environ.get("PODBAY_URL", "")).hostname not in (None, "localhost", "127.0.0.1", "::1"):
        options.note("this checks the installation on this machine, not the server that PODBAY_URL names")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    rows, started = [], time.monotonic()
    with closing(runner.run(Path(state.locate()), chosen, options.note)) as outcomes:
        for outcome in outcomes:
            rows.append(outcome._asdict())
            _progress(f"[{len(rows)}/{len(chosen)}] {outcome.name} {_result(outcome.passed)}", outcome.passed)
    failed = [row["name"] for row in rows if not row["passed"]]
    _progress("", True)
    options.show(arguments, rows, check="name", result=lambda row: _result(row["passed"]), detail="detail")
    sys.stdout.flush()
    summary = f"{len(rows) - len(failed)} of {len(rows)} checks passed, in {time.monotonic() - started:.0f} s"
    options.note(f"{summary}. FAILED: {', '.join(failed)}" if failed else summary)
    return int(bool(failed))


def _result(passed: bool) -> str:
    return "ok" if passed else "FAILED"


def _progress(text: str, fleeting: bool) -> None:
    """On a terminal, a line that is fleeting gives way to the next."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="" if fleeting else "\n", file=sys.stderr, flush=True)
    elif text:
        options.note(text)
