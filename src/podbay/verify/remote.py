"""Calls into a probe that runs somewhere else."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from podbay.verify import probe
from podbay.verify.verdicts import Unmade

P = ParamSpec("P")
R = TypeVar("R")


class Denied(Unmade):
    """The operation failed. Unless a check has asked for just that, it could not be made."""

    def __init__(self, operation: str, code: str) -> None:
        super().__init__(f"the probe's {operation} failed with {code}")
        self.code = code


def command(python: str, source: int, target: int) -> list[str]:
    return [python, "-IS", "-c", Path(probe.__file__).read_text(), str(source), str(target)]


class Remote(ABC):
    broken = False
    """Whether a call was left half done, after which replies would not match their requests."""

    @abstractmethod
    def _exchange(self, line: bytes) -> bytes:
        """Send a line, and return the next that comes."""

    def call(self, function: Callable[P, R], *arguments: P.args, **_: P.kwargs) -> R:
        self.broken = True
        reply = json.loads(self._exchange(json.dumps([function.__name__, arguments]).encode() + b"\n"))
        self.broken = False
        if "error" in reply:
            raise Denied(function.__name__, reply["error"])
        return cast(R, reply["result"])

    def attempt(self, function: Callable[P, object], *arguments: P.args, **named: P.kwargs) -> str:
        """The name of the error, or `probe.DONE`."""
        try:
            self.call(function, *arguments, **named)
        except Denied as denied:
            return denied.code
        return probe.DONE
