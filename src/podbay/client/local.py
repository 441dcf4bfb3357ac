"""This user's own server, which clients start when there is none."""

from __future__ import annotations

import os
import sys
import time
from typing import NamedTuple

from podbay import home as state
from podbay.errors import ServiceUnavailable

_START_SECONDS = 120


class Server(NamedTuple):
    url: str
    token: str
    pid: int


def _read_lock(home: str) -> str | None:
    """What the lock file holds, or None if no server has it. A dead server's port may be anybody's by now."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with open(state.lock_file(home)) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read()
    except FileNotFoundError:
        pass
    return None


def find(home: str) -> Server | None:
    if not (announced := _read_lock(home)):
        return None
    pid, url = announced.split()
    # A new server takes the lock a moment before it clears what a killed one wrote.
    if not os.path.exists(f"/proc/{pid}"):
        return None
    with open(state.token_file(home)) as token:
        return Server(url, token.read().strip(), int(pid))


def ensure(home: str) -> Server:
    return find(home) or _start(home)


def _start(home: str) -> Server:
    import subprocess

    from podbay import prerequisites

    prerequisites.ensure()
    state.create(home)
    with open(state.log_file(home), "a+", errors="replace") as log:
        log_start = log.tell()
        # An operator's token is for a server that the operator starts. This one may be told a stale one by a shell.
        environment = {name: value for name, value in os.environ.items() if name != "PODBAY_TOKEN"}
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "podbay", "serve", "--background"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment | {"PODBAY_HOME": home},
            start_new_session=True,
        )
        # It forks, so that no server is left as a child of the user's program, and exits once that is up or has failed.
        child.wait()
        deadline = time.monotonic() + _START_SECONDS
        while not (server := find(home)):
            # If the lock is held, another client's server won the race.
            if (_read_lock(home) is None and not find(home)) or time.monotonic() > deadline:
                log.seek(log_start)
                said = log.read().strip().removeprefix("podbay: ")[-2000:]
                raise ServiceUnavailable(f"the local server did not start: {said or 'it gave no reason'}")
            time.sleep(0.02)
    return server


def stop(home: str) -> bool:
    """End the server and wait for it. Returns whether there was one."""
    import contextlib
    import signal

    with contextlib.suppress(FileNotFoundError):
        os.unlink(state.keep_file(home))
    signalled = None
    while _read_lock(home) is not None:
        if not signalled and (signalled := find(home)):
            open(state.stopped_file(home), "w").close()
            os.kill(signalled.pid, signal.SIGTERM)
        time.sleep(0.02)
    return signalled is not None
