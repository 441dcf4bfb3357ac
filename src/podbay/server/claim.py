"""What makes a process the one server of a state folder: the lock, the port and the token."""

from __future__ import annotations

import fcntl
import ipaddress
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from podbay import home as state
from podbay.errors import Conflict, FailedPrecondition
from podbay.linux import sync_path
from podbay.server import succession
from podbay.settings import split_address

_DEFAULT_PORT = 7700
# All are as long as each other, so that a restarted server replaces its own in one write.
_ANNOUNCEMENT = 100


@dataclass(frozen=True)
class Claim:
    listener: socket.socket
    url: str
    token: str
    exposed: bool
    """Whether other machines can connect."""
    lock: int

    def announce(self) -> None:
        announcement = f"{os.getpid()} {self.url}\n".encode()
        os.pwrite(self.lock, announcement.ljust(_ANNOUNCEMENT), 0)


@contextmanager
def locked(home: Path) -> Iterator[int]:
    inherited = succession.take("lock")
    lock = inherited or os.open(state.lock_file(str(home)), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not inherited:
            _lock(lock, home)
            os.ftruncate(lock, 0)
        yield lock
    finally:
        os.close(lock)


@contextmanager
def claim(home: Path, listen: str | None) -> Iterator[Claim]:
    with locked(home) as lock:
        Path(state.stopped_file(str(home))).unlink(missing_ok=True)
        with _listen(home, listen) as listener:
            host, port = listener.getsockname()[:2]
            address = ipaddress.ip_address(host)
            reachable = "127.0.0.1" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
            token = (
                kept_secret(Path(state.token_file(str(home))), f"pb_{secrets.token_hex(20)}".encode()).decode().strip()
            )
            if not token:
                raise FailedPrecondition(f"{state.token_file(str(home))} is empty; remove it to get a new token")
            yield Claim(listener, f"http://{reachable}:{port}", token, not address.is_loopback, lock)


def kept_secret(path: Path, fresh: bytes) -> bytes:
    """The contents of a private file, which are `fresh` the first time."""
    if not path.exists():
        draft = path.with_suffix(".new")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_SYNC, 0o600), "wb") as file:
            file.write(fresh)
        draft.rename(path)
        sync_path(path.parent)
    return path.read_bytes()


def _holds(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _lock(lock: int, home: Path) -> None:
    # A client takes the lock for an instant to learn whether a server runs.
    for _ in range(50):
        if _holds(lock):
            return
        time.sleep(0.01)
    raise Conflict(f"a server is already running for {home}; `podbay stop` ends it")


def _listen(home: Path, listen: str | None) -> socket.socket:
    if listen:
        try:
            return bind(*split_address(listen))
        except OSError as error:
            raise FailedPrecondition(f"cannot listen on {listen}: {error.strerror}") from None
    # With no setting, the port is the last one used, unless another program or user's server has taken it.
    remembered = home / "port"
    try:
        listener = bind("127.0.0.1", int(remembered.read_text()) if remembered.exists() else _DEFAULT_PORT)
    except (OSError, ValueError):
        listener = bind("127.0.0.1", 0)
    remembered.write_text(str(listener.getsockname()[1]))
    return listener


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if inherited := succession.take(succession.name_of(socket.getaddrinfo(host, port, family)[0][4])):
        return socket.socket(fileno=inherited)
    return socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=host == "::")
