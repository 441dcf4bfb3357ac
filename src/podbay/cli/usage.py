"""How long a sandbox has, and what it uses."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox


def deadline(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("after", help="such as 10m, or never")
    parser.add_argument("--action", choices=["delete", "suspend", "stop"], default="delete")

    def perform(arguments: Namespace) -> None:
        after = None if arguments.after == "never" else arguments.after
        print(Sandbox.connect(arguments.sandbox).set_deadline(after, action=arguments.action) or "never")

    return perform


def metrics(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        options.show(
            arguments,
            [each._asdict() for each in Sandbox.connect(arguments.sandbox).metrics()],
            time=lambda row: options.moment(row["at"]),
            cpu=lambda row: f"{row['cpu_percent']:.0f}%",
            memory=lambda row: f"{row['memory_used_bytes'] >> 20}M",
            disk=lambda row: f"{row['disk_used_bytes'] >> 20}M",
        )

    return perform
