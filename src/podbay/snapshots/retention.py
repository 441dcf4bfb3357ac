"""Which of a sandbox's snapshots are kept. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum

from podbay.store.records import SnapshotRecord


class Kind(StrEnum):
    MANUAL = "manual"
    """Asked for. It stays until it is deleted, or its sandbox is; with a name, it outlives that too."""
    COMMAND = "command"
    UNDO = "undo"
    ROLLING = "rolling"
    SUSPEND = "suspend"
    FORK = "fork"


# Each is a step that someone may want to take back, so these last the whole of the longest tier, unthinned.
_STEPS = (Kind.COMMAND, Kind.UNDO)


def expired(snapshots: Sequence[SnapshotRecord], tiers: Mapping[float, float], now: float) -> list[SnapshotRecord]:
    """`tiers` maps an age to the spacing that is kept up to it. `snapshots` are newest first, and the newest stays.

    In each slot of a tier the oldest is kept. Slots are fixed on the clock, so a survivor goes on surviving as it ages.
    """
    doomed, taken = [], set[tuple[float, float]]()
    for snapshot in reversed(snapshots[1:]):
        age = min((age for age in tiers if now - snapshot.created_at <= age), default=None)
        if snapshot.kind == Kind.MANUAL or (age and snapshot.kind in _STEPS):
            continue
        if age is None or (slot := (age, snapshot.created_at // tiers[age])) in taken:
            doomed.append(snapshot)
        else:
            taken.add(slot)
    return doomed


def sacrifices(snapshots: Sequence[SnapshotRecord]) -> list[SnapshotRecord]:
    """What to give up for space: every second automatic one, so that the history keeps its reach. The newest stays."""
    return [snapshot for snapshot in snapshots[1:] if snapshot.kind != Kind.MANUAL][::2]
