"""A restart in place. The process keeps its id, its lock and its listening sockets, so clients only have to wait."""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from podbay.home import HEIRLOOMS

_inherited: dict[str, int] = json.loads(os.environ.pop(HEIRLOOMS, "{}"))


def name_of(address: tuple[Any, ...]) -> str:
    return f"{address[0]} {address[1]}"


def take(name: str) -> int | None:
    if (descriptor := _inherited.pop(name, None)) is not None:
        os.set_inheritable(descriptor, False)
    return descriptor


def drop_the_rest() -> None:
    """The settings may name other addresses by now."""
    while _inherited:
        os.close(_inherited.popitem()[1])


def gather(lock: int, listeners: Iterable[socket.socket]) -> dict[str, int]:
    return {"lock": lock} | {name_of(each.getsockname()): os.dup(each.fileno()) for each in listeners}


def restart(heirlooms: dict[str, int]) -> NoReturn:
    for descriptor in heirlooms.values():
        os.set_inheritable(descriptor, True)
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {HEIRLOOMS: json.dumps(heirlooms)})
