"""Templates."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client import progress
from podbay.client.api import Api, present
from podbay.client.blocking import finish
from podbay.client.transport import BLOCKING


def template(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)
    options.add_json(actions.add_parser("ls", help="list templates"))
    prepare = actions.add_parser("prepare", help="build a template ahead of its first use, and print its digest")
    prepare.add_argument("name")
    prepare.add_argument(
        "--update", action="store_true", help="build it, QEMU and the kernel again from today's packages"
    )
    options.add_size(prepare)

    def perform(arguments: Namespace) -> None:
        api = Api(BLOCKING)
        if arguments.action == "prepare":
            size = present(vcpu=arguments.cpus, memory_mib=arguments.memory, disk_mib=arguments.disk)
            print(finish(progress.prepare(api, arguments.name, size, update=arguments.update))["digest"])
            return
        options.show(
            arguments,
            finish(api.pages("/v1/templates")),
            name="name",
            digest=lambda row: (row["digest"] or "not prepared")[:19],
            size=lambda row: row["size_bytes"] and options.size(row["size_bytes"]),
            description="description",
        )

    return perform
