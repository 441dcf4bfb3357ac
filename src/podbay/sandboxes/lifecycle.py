"""Every state of a sandbox, and every move between them."""

from __future__ import annotations

from enum import StrEnum

from podbay.errors import Conflict


class State(StrEnum):
    RUNNING = "running"
    FAILED = "failed"
    DELETING = "deleting"
    DELETED = "deleted"


MOVES: dict[str, dict[str, State]] = {
    State.RUNNING: {"fail": State.FAILED, "delete": State.DELETING},
    State.FAILED: {"delete": State.DELETING},
    State.DELETING: {"delete": State.DELETING, "forget": State.DELETED},
    State.DELETED: {},
}


def after(state: str, move: str) -> State:
    if move not in MOVES[state]:
        raise Conflict(f"cannot {move} a sandbox that is {state}", reason="sandbox_not_running", state=state)
    return MOVES[state][move]
