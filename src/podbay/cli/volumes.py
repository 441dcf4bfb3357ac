"""Volumes."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace

from podbay import units
from podbay.cli import files, options
from podbay.cli.options import Perform
from podbay.client.blocking import Volume


def _list(arguments: Namespace) -> None:
    if arguments.name:
        found = Volume.connect(arguments.name).files.list(arguments.path, depth=arguments.depth)
        return files.show_entries(arguments, found)
    return options.show(
        arguments,
        [each._asdict() for each in Volume.list()],
        name="name",
        used=lambda row: options.size(row["used_bytes"]),
        size=lambda row: options.size(row["size_mib"] << 20),
        sandboxes=lambda row: len(row["sandboxes"]),
        created=lambda row: options.moment(row["created_at"]),
    )


def _put(volume: Volume, arguments: Namespace) -> None:
    if arguments.source == "-":
        volume.files.write(arguments.path, iter(lambda: os.read(0, 1024 * 1024), b""), user=arguments.user)
    else:
        volume.files.upload(arguments.source, arguments.path, user=arguments.user)


def _get(volume: Volume, arguments: Namespace) -> None:
    if arguments.target == "-":
        sys.stdout.buffer.writelines(volume.files.stream(arguments.path))
    else:
        options.download(volume, arguments.path, arguments.target)


def volume(parser: ArgumentParser) -> Perform:
    actions, size = parser.add_subparsers(dest="action", required=True), options.checked(units.mebibytes)

    def action(name: str, summary: str, *words: str) -> ArgumentParser:
        added = actions.add_parser(name, help=summary)
        for word in words:
            added.add_argument(word)
        return added

    action("create", "make a volume and print its id", "name").add_argument("--size", type=size, help="default 10G")
    lister = action("ls", "list volumes, or a folder of one")
    lister.add_argument("name", nargs="?")
    lister.add_argument("path", nargs="?", default="/")
    lister.add_argument("--depth", type=int, default=1)
    options.add_json(lister)
    action("resize", "change the most that a volume holds", "name").add_argument("size", type=size)
    action("rm", "delete a volume and its files", "name")
    putter = action("put", "copy a file, a folder's contents or - into a volume", "name", "source", "path")
    putter.add_argument("-u", "--user", metavar="UID[:GID]", help="who owns the files; default: root")
    action("get", "copy a file or a folder's contents out of a volume, or to -", "name", "path", "target")
    action("unlink", "remove a path from a volume", "name", "path").add_argument(
        "-r", "--recursive", action="store_true"
    )

    def perform(arguments: Namespace) -> None:
        match arguments.action:
            case "create":
                print(Volume.create(arguments.name, size_mib=arguments.size).id)
            case "ls":
                _list(arguments)
            case "resize":
                Volume.connect(arguments.name).resize(arguments.size)
            case "rm":
                Volume.connect(arguments.name).delete()
            case "put":
                _put(Volume.connect(arguments.name), arguments)
            case "get":
                _get(Volume.connect(arguments.name), arguments)
            case _:
                Volume.connect(arguments.name).files.remove(arguments.path, recursive=arguments.recursive)

    return perform
