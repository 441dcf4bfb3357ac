"""A sandbox's files."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Files, Sandbox
from podbay.client.models import Entry
from podbay.errors import InvalidRequest


def _remote(text: str) -> tuple[str, str] | None:
    """SANDBOX:PATH. As with scp, a local path with a colon in it starts with `./` or `/`."""
    sandbox, colon, path = text.partition(":")
    local = not colon or text.startswith(("/", ".")) or os.path.splitdrive(text)[0]
    return None if local else (sandbox, path or "~")


def copy(parser: ArgumentParser) -> Perform:
    parser.add_argument("source", help="a local path, SANDBOX:PATH, or - for standard input")
    parser.add_argument("target", help="the other kind of path, or - for standard output")
    parser.add_argument("-u", "--user", help="who writes the files in the sandbox; default: the template's, or root")

    def perform(arguments: Namespace) -> None:
        source, target = _remote(arguments.source), _remote(arguments.target)
        if target and not source:
            files = Sandbox.connect(target[0]).files
            if arguments.source == "-":
                files.write(target[1], iter(lambda: os.read(0, 1024 * 1024), b""), user=arguments.user)
            else:
                files.upload(arguments.source, target[1], user=arguments.user)
        elif source and not target:
            sandbox = Sandbox.connect(source[0])
            if arguments.target == "-":
                sys.stdout.buffer.writelines(sandbox.files.stream(source[1]))
            else:
                options.download(sandbox, source[1], arguments.target)
        else:
            raise InvalidRequest("exactly one of the two paths must be SANDBOX:PATH")

    return perform


def show_entries(arguments: Namespace, entries: list[Entry]) -> None:
    options.show(
        arguments,
        [entry._asdict() for entry in entries],
        type="file_type",
        mode=lambda row: f"{row['mode']:04o}",
        size="size_bytes",
        modified=lambda row: options.moment(row["modified_at"]),
        path="path",
    )


def _watch(files: Files, arguments: Namespace) -> None:
    with files.watch(arguments.path, recursive=arguments.recursive) as changes:
        options.note(f"watching {arguments.path}")
        for change in changes:
            print(
                json.dumps(change._asdict()) if arguments.json else f"{change.kind} {options.plain(change.path)}",
                flush=True,
            )


def files(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, summary: str) -> ArgumentParser:
        added = actions.add_parser(name, help=summary)
        options.add_sandbox(added)
        added.add_argument("path")
        return added

    lister, describer = action("ls", "list a folder"), action("stat", "describe a path")
    remover, watcher = action("rm", "remove a path"), action("watch", "print changes as they happen")
    action("mkdir", "make a folder and its parents")
    action("mv", "move a path").add_argument("target")
    lister.add_argument("--depth", type=int, default=1)
    for each in (lister, describer, watcher):
        options.add_json(each)
    for each in (remover, watcher):
        each.add_argument("-r", "--recursive", action="store_true")

    def perform(arguments: Namespace) -> None:
        files = Sandbox.connect(arguments.sandbox).files
        match arguments.action:
            case "rm":
                files.remove(arguments.path, recursive=arguments.recursive)
            case "mkdir":
                files.mkdir(arguments.path)
            case "mv":
                files.move(arguments.path, arguments.target)
            case "watch":
                _watch(files, arguments)
            case "ls":
                show_entries(arguments, files.list(arguments.path, depth=arguments.depth))
            case _:
                show_entries(arguments, [files.stat(arguments.path)])

    return perform
