"""The table of commands, and the one place where errors become exit statuses."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from typing import Any, NoReturn

from podbay.errors import PodbayError

OWN_FAILURE = 125

# Each is `module.function`: the function adds its arguments to a parser and returns what runs it. Only the module of
# the chosen command is imported, which keeps `podbay exec` quick.
COMMANDS = {
    "run": ("commands.run", "run a command in a new sandbox, then delete that"),
    "create": ("sandboxes.create", "start a sandbox and print its id"),
    "exec": ("commands.execute", "run a command in a sandbox"),
    "shell": ("commands.shell", "open a terminal in a sandbox"),
    "code": ("interpreter.code", "run a cell in a sandbox's code interpreter"),
    "port": ("ports.port", "reach a server in a sandbox from this machine, or publish it"),
    "deadline": ("usage.deadline", "delete a sandbox, or put it to sleep, after a time"),
    "metrics": ("usage.metrics", "show a sandbox's use of processors, memory and disk"),
    "cp": ("files.copy", "copy a file or folder into or out of a sandbox"),
    "files": ("files.files", "list, move, remove or watch a sandbox's files"),
    "ls": ("sandboxes.listing", "list sandboxes"),
    "inspect": ("sandboxes.inspect", "describe a sandbox, as JSON"),
    "ps": ("commands.listing", "list a sandbox's commands"),
    "logs": ("commands.logs", "print the output of a sandbox's commands"),
    "kill": ("commands.kill", "end or signal a command"),
    "rm": ("sandboxes.remove", "delete sandboxes"),
    "pause": ("snapshots.pause", "freeze a sandbox in memory"),
    "suspend": ("snapshots.suspend", "free a sandbox's memory, and keep its processes"),
    "wake": ("snapshots.wake", "make a sandbox run again"),
    "snapshot": ("snapshots.snapshot", "save a sandbox's memory and disk, and print the snapshot's id"),
    "snapshots": ("snapshots.listing", "list or delete snapshots"),
    "rollback": ("snapshots.rollback", "take a sandbox back to a snapshot or a time"),
    "fork": ("snapshots.fork", "make live copies of a sandbox, and print their ids"),
    "diff": ("snapshots.diff", "list the files that changed since a snapshot"),
    "export": ("snapshots.export", "write a sandbox to one file"),
    "import": ("snapshots.load", "start a sandbox from an exported file, and print its id"),
    "secret": ("network.secret", "store credentials that sandboxes can use but not read"),
    "policy": ("network.policy", "change a sandbox's network rules, or have some suggested"),
    "audit": ("network.audit", "list what the gateway allowed and refused"),
    "volume": ("volumes.volume", "make and fill storage that outlives sandboxes"),
    "template": ("templates.template", "build, list, tag and delete templates"),
    "key": ("tenants.key", "create, list and revoke API keys"),
    "quota": ("tenants.quota", "show and set what tenants may have"),
    "dashboard": ("dashboard.dashboard", "open the dashboard in a browser, signed in"),
    "mcp": ("mcp.mcp", "give an agent sandbox tools, by the Model Context Protocol"),
    "serve": ("server.serve", "run the server in the foreground"),
    "stop": ("server.stop", "suspend the local server's sandboxes, and end it"),
    "restart": ("server.restart", "take up a new release or new settings, while sandboxes keep running"),
    "env": ("server.env", "print the variables that point clients at the local server"),
    "backup": ("server.backup", "write all that the server keeps to one file"),
    "restore": ("server.restore", "fill an empty state folder from a backup"),
    "df": ("storage.df", "show what takes disk space"),
    "prune": ("storage.prune", "free the disk space that nothing needs"),
    "verify": ("verify.verify", "check that this installation's guards hold, in real sandboxes"),
    "doctor": ("server.doctor", "check this host, and say how to mend what is missing"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Without a width, each argument that is added asks for the terminal's, by way of a slow import.
        super().__init__(formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100), **options)

    def error(self, message: str) -> NoReturn:
        # A command's own status passes through `run` and `exec`, so they cannot use 2 for bad usage.
        status = OWN_FAILURE if self.prog.split()[-1] in ("run", "exec") else 2
        self.exit(status, f"{self.prog}: {message}\nTry `{self.prog} --help`.\n")


def _overview(words: list[str]) -> NoReturn:
    from importlib.metadata import version

    parser = _Parser(prog="podbay", description="MicroVM sandboxes for AI agents.")
    parser.add_argument("--version", action="version", version=f"podbay {version('podbay')}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    parser.exit(2)


def main() -> int:
    try:
        return _dispatch()
    finally:
        gc.freeze()  # spares the interpreter's exit a pass over every object


def _dispatch() -> int:
    name, *words = sys.argv[1:] or [""]
    if name not in COMMANDS:
        _overview(sys.argv[1:])
    module, _, function = COMMANDS[name][0].partition(".")
    parser = _Parser(prog=f"podbay {name}", description=COMMANDS[name][1], allow_abbrev=False)
    perform = getattr(importlib.import_module(f"podbay.cli.{module}"), function)(parser)
    takes_command = name in ("run", "exec")
    # argparse treats `--` differently from one release to the next, so what follows it never reaches argparse.
    cut = words.index("--") if takes_command and "--" in words else len(words)
    arguments = parser.parse_args(words[:cut])
    if takes_command:
        arguments.command += words[cut + 1 :]
        if not arguments.command:
            parser.error("give the command to run, after --")
    try:
        status: int = perform(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    except (PodbayError, OSError) as error:
        print(f"podbay: {error}", file=sys.stderr)
        return OWN_FAILURE if takes_command or name == "shell" else 1
    except KeyboardInterrupt:
        return 128 + 2
    return status
