"""Making, listing and deleting sandboxes."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox
from podbay.errors import InvalidRequest, NotFound


def create(parser: ArgumentParser) -> Perform:
    options.add_creation(parser)
    return lambda arguments: print(options.create(arguments).id)


def listing(parser: ArgumentParser) -> Perform:
    parser.add_argument("--metadata", action="append", default=[], type=options.assignment, metavar="KEY=VALUE")
    parser.add_argument("--state")
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        options.show(
            arguments,
            [each._asdict() for each in Sandbox.list(metadata=dict(arguments.metadata), state=arguments.state)],
            **{name: name for name in ("id", "name", "state", "template")},
            cpus=lambda row: row["resources"]["vcpu"],
            memory=lambda row: f"{row['resources']['memory_mib']}M",
            created=lambda row: options.moment(row["created_at"]),
            note=lambda row: row["failure"] or row["notice"] or "",
        )

    return perform


def inspect(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    options.add_json(parser)
    return lambda arguments: print(json.dumps(Sandbox.connect(arguments.sandbox).info()._asdict(), indent=2))


def remove(parser: ArgumentParser) -> Perform:
    parser.add_argument("sandboxes", nargs="+", metavar="sandbox")

    def perform(arguments: Namespace) -> int:
        status = 0
        for reference in arguments.sandboxes:
            try:
                Sandbox.connect(reference).delete()
            except (NotFound, InvalidRequest) as error:
                options.note(error.message)
                status = 1
        return status

    return perform
