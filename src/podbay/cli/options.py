"""Arguments that several commands share, and how listings are printed."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from podbay import units
from podbay.client.blocking import Sandbox, Volume
from podbay.errors import InvalidRequest

Perform = Callable[[Namespace], int | None]
T = TypeVar("T")


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return name, value


def _variable(text: str) -> tuple[str, str]:
    return (text, os.environ[text]) if text in os.environ else assignment(text)


def copy_pair(text: str) -> tuple[str, str]:
    # The colon of a Windows drive is not the one that divides.
    position = text.find(":", len(os.path.splitdrive(text)[0]))
    if not 0 < position < len(text) - 1:
        raise ArgumentTypeError(f"{text!r} is not SRC:DST")
    return text[:position], text[position + 1 :]


def _mount(text: str) -> tuple[str, str]:
    name, _, path = text.partition(":")
    if not (name and path.startswith("/")):
        raise ArgumentTypeError(f"{text!r} is not NAME:/PATH or NAME:/PATH:ro")
    return (path.removesuffix(":ro"), f"{name}:ro") if path.endswith(":ro") else (path.removesuffix(":rw"), name)


def add_sandbox(parser: ArgumentParser) -> None:
    parser.add_argument("sandbox", help="its id, the start of its id, or its name")


def add_env(parser: ArgumentParser) -> None:
    about = "set a variable; NAME alone passes on this shell's"
    parser.add_argument("-e", "--env", action="append", default=[], type=_variable, metavar="NAME=VALUE", help=about)


def add_size(parser: ArgumentParser) -> None:
    parser.add_argument("--cpus", type=int, help="default 1")
    parser.add_argument("--memory", type=checked(units.mebibytes), help="such as 512M or 4G; default 1G")
    parser.add_argument("--disk", type=checked(units.mebibytes), help="default 10G")


def add_rules(parser: ArgumentParser) -> None:
    about = "such as example.com, 'GET example.com/path', tcp://example.com:22 or @rule-set"
    parser.add_argument("--allow", action="append", default=[], metavar="RULE", help=about)
    parser.add_argument("--deny", action="append", default=[], metavar="RULE", help="wins over --allow and --net")
    parser.add_argument("--net", choices=["public", "none"], type=str.lower, help="public opens the public internet")
    parser.add_argument("--secret", action="append", default=[], metavar="NAME", help="attach it, and allow its hosts")
    about = "have the gateway set a header on HTTPS requests to a host that is allowed"
    parser.add_argument(
        "--set-header", action="append", default=[], type=_header, metavar="'HOST NAME: VALUE'", help=about
    )


def _header(text: str) -> tuple[str, str, str]:
    target, colon, value = text.partition(":")
    if not colon or len(words := target.split()) != 2:
        raise ArgumentTypeError("a header is given as 'HOST NAME: VALUE'")
    return words[0], words[1], value.strip()


def rules(arguments: Namespace) -> dict[str, Any]:
    headers: dict[str, dict[str, str]] = {}
    for host, name, value in arguments.set_header:
        headers.setdefault(host, {})[name] = value
    lists = {"allow": arguments.allow, "deny": arguments.deny, "secrets": arguments.secret}
    return lists | {"network": arguments.net, "headers": headers}


def add_creation(parser: ArgumentParser) -> None:
    parser.add_argument("--template", default="base")
    parser.add_argument("--name")
    add_size(parser)
    add_env(parser)
    add_rules(parser)
    about = "default: rolling; command also takes one before each command"
    parser.add_argument("--snapshots", choices=["rolling", "command", "off"], help=about)
    parser.add_argument("--idle-timeout", type=checked(units.seconds), help="default 15m")
    parser.add_argument("--idle-action", choices=["suspend", "delete", "none"], help="default: suspend")
    parser.add_argument("--metadata", action="append", default=[], type=assignment, metavar="KEY=VALUE")
    about = "mount a volume; with :ro, read-only"
    parser.add_argument("-v", "--volume", action="append", default=[], type=_mount, metavar="NAME:PATH", help=about)
    about = "copy a file, or a folder's contents, into the sandbox"
    parser.add_argument("--copy", action="append", default=[], type=copy_pair, metavar="SRC:DST", help=about)


def create(arguments: Namespace, *, ephemeral: bool = False) -> Sandbox:
    for source, _ in arguments.copy:
        os.stat(source)
    if len(volumes := dict(arguments.volume)) < len(arguments.volume):
        raise InvalidRequest("two volumes are given the same path")
    sandbox = Sandbox.create(
        arguments.template,
        name=arguments.name,
        cpus=arguments.cpus,
        memory_mib=arguments.memory,
        disk_mib=arguments.disk,
        env=dict(arguments.env),
        metadata=dict(arguments.metadata),
        ephemeral=ephemeral,
        volumes=volumes,
        snapshots=arguments.snapshots,
        idle_timeout=arguments.idle_timeout,
        idle_action=arguments.idle_action,
        **rules(arguments),
    )
    try:
        for source, target in arguments.copy:
            sandbox.files.upload(source, target, user=getattr(arguments, "user", None))
    except BaseException:
        sandbox.delete()
        raise
    return sandbox


def download(holder: Sandbox | Volume, source: str, target: str) -> None:
    for name in holder.files.download(source, target):
        note(f"left out {name!r}, which is a device or a link that leads out of the folder")


def note(message: str) -> None:
    print(f"podbay: {message}", file=sys.stderr)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def plain(value: object) -> str:
    """Text that may be a guest's, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else "?" for each in str("-" if value is None else value))


def show(arguments: Namespace, rows: Sequence[Mapping[str, Any]], **columns: str | Callable[[Any], object]) -> None:
    """Print rows as JSON, or as a table whose columns are each a key or a function of the row."""
    if arguments.json:
        print(json.dumps(rows, indent=2))
        return
    table = [[title.upper() for title in columns]]
    table += [[plain(row[pick] if isinstance(pick, str) else pick(row)) for pick in columns.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def moment(timestamp: str | None) -> str | None:
    return timestamp and timestamp[:19] + "Z"


def size(count: int) -> str:
    return f"{count / 2**30:.1f}G" if count >= 2**30 else f"{count / 2**20:.1f}M"
