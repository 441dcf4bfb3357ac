"""Joins this process's standard streams, terminal and signals to a command in a sandbox."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from podbay.cli.main import OWN_FAILURE
from podbay.cli.options import note
from podbay.client.blocking import Process
from podbay.errors import PodbayError


def has_input() -> bool:
    try:
        if os.isatty(0):  # reading it from the background would stop this process
            return sys.platform == "win32" or os.tcgetpgrp(0) == os.getpgrp()
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    except OSError:
        return os.isatty(0)


def size() -> tuple[int, int]:
    for descriptor in range(3):
        with suppress(OSError):
            if all(found := os.get_terminal_size(descriptor)):
                return found.columns, found.lines
    return 80, 24


def print_output(chunks: Iterable[tuple[str, bytes]]) -> None:
    for stream, data in chunks:
        if stream == "gap":
            note("some output is missing here")
        file = sys.stdout if stream == "stdout" else sys.stderr
        file.buffer.write(data)
        file.buffer.flush()


def attend(process: Process, *, stdin: bool, pty: bool) -> int:
    """Stay with a command until it ends, and return the status to exit with."""
    with ExitStack() as stack:
        _forward_signals(stack, process, pty)
        if pty and stdin and os.isatty(0):
            stack.enter_context(_raw_terminal())
        if stdin:
            _in_background(lambda: _pass_input(process))
        try:
            print_output(process.chunks())
        except BrokenPipeError:
            process.kill()
            raise
    result = process.result()
    if result.problem:
        note(result.problem)
    return OWN_FAILURE if result.truncated else result.exit_code


def _in_background(work: Callable[[], None]) -> None:
    def attempt() -> None:
        with suppress(PodbayError):  # the stream of output reports whatever has gone wrong
            work()

    threading.Thread(target=attempt, daemon=True).start()


def _pass_input(process: Process) -> None:
    try:
        while data := os.read(0, 1024 * 1024):
            process.write(data)
        process.close_stdin()
    except (OSError, PodbayError) as error:
        if getattr(error, "details", {}).get("reason") not in ("session_ended", "sandbox_not_running"):
            # Closing its input would pass off a part as the whole.
            note(f"standard input could not be passed on: {error}")
            process.kill()


def _forward_signals(stack: ExitStack, process: Process, pty: bool) -> None:
    received: set[int] = set()

    def forward(number: int, _: object) -> None:
        # The second of a kind is for a command that ignored the first.
        sent = 9 if number in received else number
        received.add(number)
        _in_background(lambda: process.signal(sent))

    def resize(*_: object) -> None:
        _in_background(lambda: process.resize(*size()))

    handlers = {"SIGINT": forward, "SIGTERM": forward, "SIGHUP": forward} | ({"SIGWINCH": resize} if pty else {})
    for name, handler in handlers.items():
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            stack.callback(signal.signal, number, signal.signal(number, handler))


@contextmanager
def _raw_terminal() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
