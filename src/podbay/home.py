"""The state folder, and the few files in it through which a client finds this user's server."""

from __future__ import annotations

import os

HEIRLOOMS = "_PODBAY_HEIRLOOMS"
"""The variable in which a server that restarts names the descriptors that it keeps open."""


def locate() -> str:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.abspath(os.path.expanduser(os.environ.get("PODBAY_HOME") or os.path.join(data, "podbay")))


def create(home: str) -> None:
    """The folder holds tokens and every sandbox's files, so it is closed to other users whoever made it."""
    os.makedirs(home, mode=0o700, exist_ok=True)
    if os.stat(home).st_mode & 0o077:
        os.chmod(home, 0o700)


def lock_file(home: str) -> str:
    """Locked for as long as a server runs. Once that is listening, the file holds its pid and URL."""
    return os.path.join(home, "server.lock")


def keep_file(home: str) -> str:
    """While this exists, a server that started by itself does not exit by itself."""
    return os.path.join(home, "keep-running")


def stopped_file(home: str) -> str:
    """Exists from `podbay stop` until the next start."""
    return os.path.join(home, "stopped")


def token_file(home: str) -> str:
    return os.path.join(home, "token")


def log_file(home: str) -> str:
    return os.path.join(home, "server.log")
