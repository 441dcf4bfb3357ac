"""Pausing, snapshots, rollback, forks, and export and import."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from podbay import units
from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.api import Api, segment
from podbay.client.blocking import Sandbox, finish
from podbay.client.transport import BLOCKING
from podbay.errors import InvalidRequest


def _tell_losses(sandbox: Sandbox) -> None:
    if notice := sandbox.info().notice:
        options.note(f"{sandbox.id}: {notice}")


def _move(parser: ArgumentParser, move: Callable[[Sandbox], None]) -> Perform:
    options.add_sandbox(parser)
    return lambda arguments: move(Sandbox.connect(arguments.sandbox))


def pause(parser: ArgumentParser) -> Perform:
    return _move(parser, lambda sandbox: sandbox.pause())


def suspend(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("--files-only", action="store_true", help="end its processes, so that waking it boots it")

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.connect(arguments.sandbox)
        (sandbox.stop if arguments.files_only else sandbox.suspend)()

    return perform


def wake(parser: ArgumentParser) -> Perform:
    def move(sandbox: Sandbox) -> None:
        sandbox.wake()
        _tell_losses(sandbox)

    return _move(parser, move)


def snapshot(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("--name", help="keep it when the sandbox is deleted, for use as --template NAME")
    return lambda arguments: print(Sandbox.connect(arguments.sandbox).snapshot(arguments.name).id)


def listing(parser: ArgumentParser) -> Perform:
    parser.add_argument("sandbox", nargs="?", help="without one, the named snapshots are listed")
    parser.add_argument("--rm", metavar="SNAPSHOT", help="delete this one")
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        api = Api(BLOCKING)
        if arguments.rm:
            finish(api.call("DELETE", f"/v1/snapshots/{segment(arguments.rm)}"))
            return
        within = f"/sandboxes/{Sandbox.connect(arguments.sandbox).id}" if arguments.sandbox else ""
        options.show(
            arguments,
            finish(api.pages(f"/v1{within}/snapshots")),
            id="id",
            taken=lambda row: options.moment(row["created_at"]),
            kind="kind",
            name="name",
            added=lambda row: options.size(row["size_bytes"]),
        )

    return perform


def rollback(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("snapshot", nargs="?", help="its id, the start of its id, or its name")
    parser.add_argument("--ago", type=options.checked(units.seconds), help="such as 10m or 2d")

    def perform(arguments: Namespace) -> None:
        if (arguments.snapshot is None) == (arguments.ago is None):
            raise InvalidRequest("give either a snapshot or --ago")
        sandbox = Sandbox.connect(arguments.sandbox)
        undo = sandbox.rollback(arguments.snapshot, ago=arguments.ago)
        options.note(f"to undo this: podbay rollback {sandbox.id} {undo.id}")
        _tell_losses(sandbox)

    return perform


def fork(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("-n", "--count", type=int, default=1)
    parser.add_argument("--snapshot", help="copy it as it was then")

    def perform(arguments: Namespace) -> None:
        for copy in Sandbox.connect(arguments.sandbox).fork(arguments.count, snapshot=arguments.snapshot):
            print(copy.id)
            _tell_losses(copy)

    return perform


def diff(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("snapshot")
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        changes = Sandbox.connect(arguments.sandbox).diff(arguments.snapshot)
        if arguments.json:
            print(json.dumps([each._asdict() for each in changes], indent=2))
        for each in () if arguments.json else changes:
            print(f"{each.change:<8} {options.plain(each.path)}{'/' * each.is_folder}")

    return perform


def export(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("file")
    return lambda arguments: Sandbox.connect(arguments.sandbox).export(arguments.file)


def load(parser: ArgumentParser) -> Perform:
    parser.add_argument("file")
    parser.add_argument("--name")

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.load(arguments.file, name=arguments.name)
        print(sandbox.id)
        _tell_losses(sandbox)

    return perform
