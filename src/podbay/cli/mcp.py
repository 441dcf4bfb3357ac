"""Serves an agent tools by the Model Context Protocol. Its options are the operator's, and no tool changes them."""

from __future__ import annotations

import asyncio
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox
from podbay.client.sandbox import AsyncSandbox


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return options.checked(parse)


def mcp(parser: ArgumentParser) -> Perform:
    options.add_creation(parser)
    creation = vars(parser.parse_args([]))
    parser.add_argument(
        "--sandbox", metavar="ID", help="work in this one, under its own rules, and leave it afterwards"
    )
    parser.add_argument("--keep", action="store_true", help="leave the agent's sandboxes when it has gone")
    parser.add_argument("--max-forks", type=_at_least(0), default=8, metavar="N", help="at once; default 8")
    about = "of text in one result; default 16000"
    parser.add_argument("--max-output", type=_at_least(1000), default=16000, metavar="BYTES", help=about)

    def perform(arguments: Namespace) -> None:
        given = [name for name, default in creation.items() if getattr(arguments, name) != default]
        if arguments.sandbox is not None and given:
            parser.error(f"--{given[0].replace('_', '-')} is for a new sandbox, and --sandbox names one that exists")
        for source, _ in arguments.copy:
            os.stat(source)
        borrowed = None if arguments.sandbox is None else Sandbox.connect(arguments.sandbox)

        from podbay.mcp.server import serve
        from podbay.mcp.workspace import Workspace

        async def open_main() -> AsyncSandbox:
            return await AsyncSandbox.connect((borrowed or await asyncio.to_thread(options.create, arguments)).id)

        workspace = Workspace(open_main, borrowed=bool(borrowed), keep=arguments.keep, most_forks=arguments.max_forks)
        asyncio.run(serve(workspace, arguments.max_output))

    return perform
