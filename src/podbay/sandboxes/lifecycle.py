"""Every state of a sandbox, and every move between them."""

from __future__ import annotations

from enum import StrEnum

from podbay.errors import Conflict


class State(StrEnum):
    CREATING = "creating"
    """One of several copies, not all of which have started yet."""
    RUNNING = "running"
    PAUSED = "paused"
    """Frozen in memory."""
    SUSPENDED = "suspended"
    """Wholly in a snapshot."""
    STOPPED = "stopped"
    """Only its disk is kept, and waking boots that."""
    FAILED = "failed"
    """Its VM died. It is like a stopped one, but only being told to wakes it."""
    DELETING = "deleting"
    DELETED = "deleted"


_ANY_TIME = {"roll back": State.SUSPENDED, "delete": State.DELETING}
_IN_MEMORY = {"wake": State.RUNNING, "pause": State.PAUSED, "suspend": State.SUSPENDED, "fail": State.FAILED}

MOVES: dict[str, dict[str, State]] = {
    State.CREATING: {"wake": State.CREATING, "fail": State.FAILED, "delete": State.DELETING},
    State.RUNNING: {**_IN_MEMORY, "stop": State.STOPPED, **_ANY_TIME},
    State.PAUSED: {**_IN_MEMORY, "stop": State.STOPPED, **_ANY_TIME},
    State.SUSPENDED: {
        "wake": State.RUNNING,
        "pause": State.SUSPENDED,
        "suspend": State.SUSPENDED,
        "stop": State.STOPPED,
        **_ANY_TIME,
    },
    State.STOPPED: {"wake": State.RUNNING, **dict.fromkeys(("pause", "suspend", "stop"), State.STOPPED), **_ANY_TIME},
    State.FAILED: {"wake": State.RUNNING, "stop": State.STOPPED, **_ANY_TIME},
    State.DELETING: {"delete": State.DELETING, "forget": State.DELETED},
    State.DELETED: {},
}

LIVE = (State.RUNNING, State.PAUSED)
WOKEN_BY_USE = (State.RUNNING, State.PAUSED, State.SUSPENDED, State.STOPPED)


def after(state: str, move: str) -> State:
    if move not in MOVES[state]:
        raise Conflict(f"cannot {move} a sandbox that is {state}", reason="sandbox_not_running", state=state)
    return MOVES[state][move]
