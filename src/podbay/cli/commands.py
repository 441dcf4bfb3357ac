"""Running commands, and looking at those that have run."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from podbay import units
from podbay.cli import options, terminal
from podbay.cli.main import OWN_FAILURE
from podbay.cli.options import Perform
from podbay.client.blocking import Process, Sandbox
from podbay.errors import Conflict, PodbayError


def _add_command(parser: ArgumentParser) -> None:
    parser.add_argument("-w", "--workdir", help="default: the template's, or the user's home")
    parser.add_argument("-u", "--user", help="default: the template's, or root")
    parser.add_argument("--timeout", type=options.checked(units.seconds), help="such as 30s or 10m")
    parser.add_argument("-i", "--interactive", action="store_true", help="pass on standard input, as is done anyway")
    parser.add_argument("-t", "--tty", action="store_true", help="give the command a terminal")


def _start(sandbox: Sandbox, arguments: Namespace, command: Sequence[str], stdin: bool) -> Process:
    env, size = dict(arguments.env), terminal.size() if arguments.tty else None
    if size and "TERM" in os.environ:
        env.setdefault("TERM", "xterm-256color" if os.environ["TERM"] != "dumb" else "dumb")
    return sandbox.start(
        command, stdin=stdin, env=env, cwd=arguments.workdir, user=arguments.user, timeout=arguments.timeout, pty=size
    )


def _attend(sandbox: Sandbox, arguments: Namespace, command: Sequence[str]) -> int:
    stdin = arguments.tty or terminal.has_input()
    return terminal.attend(_start(sandbox, arguments, command, stdin), stdin=stdin, pty=arguments.tty)


def run(parser: ArgumentParser) -> Perform:
    from podbay.cli import network

    options.add_creation(parser)
    _add_command(parser)
    about = "copy a file or folder out when the command has ended"
    parser.add_argument(
        "--copy-out", action="append", default=[], type=options.copy_pair, metavar="SRC:DST", help=about
    )
    parser.add_argument("command", nargs="*", metavar="-- CMD")

    def perform(arguments: Namespace) -> int:
        with options.create(arguments, ephemeral=True) as sandbox:
            status = _attend(sandbox, arguments, arguments.command)
            # The sandbox is about to go, so one copy that fails must not cost the others.
            for source, target in arguments.copy_out:
                try:
                    options.download(sandbox, source, target)
                except PodbayError as error:
                    options.note(f"could not copy out {source}: {error}")
                    status = status or OWN_FAILURE
            network.report_refusals(sandbox)
        return status

    return perform


def execute(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    options.add_env(parser)
    _add_command(parser)
    parser.add_argument("-d", "--detach", action="store_true", help="print the command's id and leave it running")
    parser.add_argument("command", nargs="*", metavar="-- CMD")

    def perform(arguments: Namespace) -> int:
        sandbox = Sandbox.connect(arguments.sandbox)
        if not arguments.detach:
            return _attend(sandbox, arguments, arguments.command)
        print(_start(sandbox, arguments, arguments.command, False).id)
        return 0

    return perform


def shell(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    options.add_env(parser)
    _add_command(parser)
    parser.set_defaults(tty=True)
    login = ["/bin/sh", "-c", "test -x /bin/bash && exec /bin/bash -l; exec /bin/sh -l"]
    return lambda arguments: _attend(Sandbox.connect(arguments.sandbox), arguments, login)


def _text(command: list[str] | str) -> str:
    import shlex

    return command if isinstance(command, str) else shlex.join(command)


def listing(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("-a", "--all", action="store_true", help="include those that have ended")
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        rows = [each._asdict() for each in Sandbox.connect(arguments.sandbox).processes(ended=arguments.all)]
        columns = {name: name for name in ("pid", "user", "state")}
        options.show(
            arguments,
            rows,
            id="process_id",
            **columns,
            exit="exit_code",
            command=lambda row: _text(row["command"])[:80],
        )

    return perform


def logs(parser: ArgumentParser) -> Perform:
    options.add_sandbox(parser)
    parser.add_argument("process", nargs="?", help="one command's id; default: all, oldest first")
    parser.add_argument("-f", "--follow", action="store_true", help="stay until the commands have ended")

    def perform(arguments: Namespace) -> None:
        sandbox = Sandbox.connect(arguments.sandbox)
        for info in [sandbox.process(arguments.process).info()] if arguments.process else sandbox.processes(ended=True):
            if not arguments.process:
                options.note(f"{info.process_id} $ {options.plain(_text(info.command)[:200])}")
            try:
                terminal.print_output(sandbox.process(info.process_id).chunks(follow=arguments.follow))
            except Conflict as error:
                options.note(error.message)

    return perform


def kill(parser: ArgumentParser) -> Perform:
    import signal

    def number(text: str) -> int:
        name = "SIG" + text.upper().removeprefix("SIG")
        if not text.isdigit() and name not in signal.Signals.__members__:
            raise ValueError(f"{text!r} is not a signal")
        return int(text) if text.isdigit() else signal.Signals[name]

    options.add_sandbox(parser)
    parser.add_argument("process", help="the command's id")
    parser.add_argument(
        "-s", "--signal", type=options.checked(number), default=9, help="default: KILL, to the whole tree"
    )
    return lambda arguments: Sandbox.connect(arguments.sandbox).process(arguments.process).signal(arguments.signal)
