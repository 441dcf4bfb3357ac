"""One sandbox's undelivered decisions, in bounded space."""

from __future__ import annotations

from dataclasses import replace

from podbay.gateway.decisions import Decision, Reason

_LONGEST_PATH = 256
_BURST = 1000
_RESERVE = 200
_PER_SECOND = 50


class Journal:
    """Refusals have their own space, so that a flood of them cannot hide what was allowed."""

    def __init__(self) -> None:
        self._allowed, self._refused = _Section("allowed"), _Section("refused")

    def add(self, decision: Decision, now: float) -> None:
        if len(decision.path) > _LONGEST_PATH:
            # Cut at a slash, so that what is left still works as a rule's prefix.
            decision = replace(decision, path=decision.path[:_LONGEST_PATH].rpartition("/")[0] + "/")
        (self._allowed if decision.allowed else self._refused).add(decision, now)

    def take(self) -> list[Decision]:
        return sorted(self._allowed.take() + self._refused.take(), key=lambda decision: decision.time)


class _Section:
    """Repeats are counted. Under a flood records first lose their paths, and then are only counted."""

    def __init__(self, outcome: str) -> None:
        self._overflow = Decision("tcp", Reason.OVERFLOW, detail=f"too many were {outcome} to list them all")
        self._entries: dict[Decision, tuple[float, int]] = {}
        self._credit = float(_BURST)
        self._credited = 0.0

    def add(self, decision: Decision, now: float) -> None:
        if decision not in self._entries:
            decision = self._afford(decision, now)
        first, count = self._entries.get(decision, (now, 0))
        self._entries[decision] = (first, count + 1)

    def take(self) -> list[Decision]:
        entries, self._entries = self._entries, {}
        return [replace(decision, time=first, count=count) for decision, (first, count) in entries.items()]

    def _afford(self, decision: Decision, now: float) -> Decision:
        if not self._entries:
            self._credit = min(_BURST, self._credit + max(0.0, now - self._credited) * _PER_SECOND)
            self._credited = now
        if self._credit < _RESERVE:
            decision = replace(decision, path="")
        if decision in self._entries:
            return decision
        if self._credit < 1:
            return self._overflow
        self._credit -= 1
        return decision
