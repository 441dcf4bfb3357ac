"""Reaching a server in a sandbox."""

from __future__ import annotations

import asyncio
import socket
from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox
from podbay.client.forwarding import forward


def port(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("port", type=int)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--local", type=int, default=0, metavar="PORT", help="the port to listen on; default any")
    choice.add_argument("--publish", action="store_true", help="open it to anyone with its URL, print that, and exit")
    choice.add_argument("--unpublish", action="store_true", help="make it private again")

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.connect(arguments.sandbox)
        if arguments.publish:
            print(sandbox.ports.publish(arguments.port).url)
        elif arguments.unpublish:
            sandbox.ports.unpublish(arguments.port)
        else:
            sandbox.ports.get(arguments.port)
            with socket.create_server(("127.0.0.1", arguments.local)) as listener:
                print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
                options.note("forwarding until interrupted")
                asyncio.run(forward(listener, sandbox.id, arguments.port, options.note))

    return perform
