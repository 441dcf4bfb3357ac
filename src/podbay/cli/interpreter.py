"""Running a cell in a sandbox's code interpreter."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox


def _echo(stream: str, text: str) -> None:
    print(text, end="", file=sys.stdout if stream == "stdout" else sys.stderr, flush=True)


def code(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("code", nargs="?", help="by default, standard input")
    parser.add_argument("--language", help="python (the default), javascript or bash")
    parser.add_argument("--timeout", help="such as 30s or 10m")
    options.add_env(parser)
    options.add_json(parser)

    def perform(arguments: Namespace) -> int:
        done = Sandbox.connect(arguments.sandbox).run_code(
            sys.stdin.read() if arguments.code is None else arguments.code,
            language=arguments.language,
            env=dict(arguments.env),
            timeout=arguments.timeout,
            on_output=None if arguments.json else _echo,
        )
        if arguments.json:
            rich = {"results": [each._asdict() for each in done.results], "error": done.error and done.error._asdict()}
            print(json.dumps(done._asdict() | rich, indent=2))
        elif done.error:
            print(done.error.traceback or f"{done.error.name}: {done.error.value}", file=sys.stderr)
        elif done.text is not None:
            print(done.text)
        return int(done.error is not None)

    return perform
