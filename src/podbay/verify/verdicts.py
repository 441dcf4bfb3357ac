"""What a check is, and the ways in which one does not pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from podbay.verify.stage import Stage

Procedure = Callable[["Stage"], object]


class Failed(Exception):
    """A guard let through what it should have refused."""


class Unmade(Exception):
    """The check says nothing about its guard, which counts as a failure too."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def expect(subject: str, found: object, *wanted: object) -> None:
    """Any one of `wanted` will do."""
    require(found in wanted, f"{subject}: found {found!r:.300}, expected {' or '.join(map(repr, wanted)):.300}")


def control(condition: object, claim: str) -> None:
    """The positive side of a check. Without it, a probe that is broken would look like a guard that holds."""
    if not condition:
        raise Unmade(f"its control failed: it should be that {claim}")


@dataclass(frozen=True)
class Check:
    category: str
    run: Procedure
    early: Procedure | None = None
    """A scene that mostly waits, and so is begun before the first check."""

    @property
    def name(self) -> str:
        return f"{self.category}.{self.run.__name__}"

    @property
    def promise(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


class Category:
    """A decorator that collects checks. A function's name is the check's, and its docstring is what that promises."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.checks: list[Check] = []

    def __call__(self, run: Procedure, early: Procedure | None = None) -> Procedure:
        self.checks.append(Check(self.name, run, early))
        return run

    def after(self, early: Procedure) -> Callable[[Procedure], Procedure]:
        return lambda run: self(run, early)


class Outcome(NamedTuple):
    name: str
    category: str
    passed: bool
    detail: str
