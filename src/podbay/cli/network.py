"""Secrets, network rules and the audit."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.blocking import Sandbox, Secret
from podbay.errors import InvalidRequest

_MOST_REFUSALS = 10
_FAILURES = ("unresolved", "unreachable", "bad_certificate", "bad_response")


def report_refusals(sandbox: Sandbox) -> None:
    import shlex

    lines: dict[str, None] = {}
    for decision in sandbox.audit(allowed=False):
        why = f"to permit it: --allow {shlex.quote(decision.permit)}" if decision.permit else decision.detail
        outcome = "could not reach" if decision.reason in _FAILURES else "blocked"
        lines[f"{outcome} {decision.target or 'traffic'}; {why}"] = None
    for line in [*lines][:_MOST_REFUSALS]:
        options.note(options.plain(line))
    if len(lines) > _MOST_REFUSALS:
        options.note(f"and {len(lines) - _MOST_REFUSALS} more")


def read_value() -> str:
    import getpass

    if sys.stdin.isatty():
        return getpass.getpass("Value: ")
    try:
        text = sys.stdin.buffer.read(1024 * 1024).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest("a secret's value must be UTF-8 text") from None
    return text.removesuffix("\n").removesuffix("\r")


def secret(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)
    setter = actions.add_parser("set", help="store the value on standard input, or replace an earlier one")
    setter.add_argument("name")
    setter.add_argument("--host", action="append", required=True, help="HOST[:PORT], or a rule with methods and a path")
    setter.add_argument("--env", help="the guest's variable for the placeholder; default: the name in capitals")
    setter.add_argument("--header", help="set on every request to its hosts, such as 'Authorization: Bearer {}'")
    options.add_json(actions.add_parser("ls", help="list secrets, without their values"))
    actions.add_parser("rm", help="delete a secret, and take it from every sandbox").add_argument("name")

    def perform(arguments: Namespace) -> None:
        if arguments.action == "set":
            kept = Secret.set(
                arguments.name, read_value(), hosts=arguments.host, env=arguments.env, header=arguments.header
            )
            options.note(f"stored; a sandbox with --secret {kept.name} gets a placeholder in ${kept.env}")
        elif arguments.action == "rm":
            Secret.delete(arguments.name)
        else:
            rows = [each._asdict() for each in Secret.list()]
            options.show(
                arguments, rows, name="name", env="env", hosts=lambda row: ", ".join(row["hosts"]), header="header"
            )

    return perform


def policy(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)
    setter = actions.add_parser("set", help="replace its rules, secrets and headers, on open connections too")
    changer = actions.add_parser("change", help="add and remove allow rules, and keep all the rest")
    suggester = actions.add_parser("suggest", help="print the smallest allowlist that would have served")
    for each in (setter, changer, suggester):
        options.add_sandbox(each)
    options.add_rules(setter)
    for option in ("--add", "--remove"):
        changer.add_argument(option, action="append", default=[], metavar="RULE")
    suggester.add_argument("--save", metavar="NAME", help="keep it, for use as --allow @NAME")
    suggester.add_argument("--allowed-only", action="store_true", help="leave out what was refused")
    options.add_json(suggester)

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.connect(arguments.sandbox)
        if arguments.action == "change":
            sandbox.change_network(add=arguments.add, remove=arguments.remove)
            return
        if arguments.action == "set":
            dropped = [name for name in sandbox.info().network["secrets"] if name not in arguments.secret]
            sandbox.set_network(**options.rules(arguments))
            for name in dropped:
                options.note(f"it no longer has the secret {name}; --secret {name} would keep that")
            return
        rules = sandbox.suggest_policy(refused=not arguments.allowed_only, save=arguments.save)
        sys.stdout.writelines(f"{line}\n" for line in ([json.dumps(rules, indent=2)] if arguments.json else rules))

    return perform


def audit(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing decisions, one to a line")
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.connect(arguments.sandbox)
        if arguments.follow:
            for each in sandbox.follow_audit():
                verdict = "allowed" if each.allowed else "refused"
                text = f"{options.moment(each.time)} {verdict} {each.target} ({each.reason})"
                print(json.dumps(each._asdict()) if arguments.json else text, flush=True)
            return
        options.show(
            arguments,
            [each._asdict() for each in sandbox.audit()],
            time=lambda row: options.moment(row["time"]),
            decision=lambda row: "allowed" if row["allowed"] else "refused",
            **{name: name for name in ("kind", "target", "count", "reason")},
            detail=lambda row: row["rule"] or row["detail"],
        )

    return perform
