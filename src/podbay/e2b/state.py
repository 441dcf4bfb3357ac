"""What E2B's clients know a sandbox by, beyond what the core keeps."""

from __future__ import annotations

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from starlette.requests import Request

from podbay.api import ingress
from podbay.api.context import Context, find
from podbay.errors import Conflict, NotFound
from podbay.sandboxes import lifecycle
from podbay.sandboxes.deadlines import Action, Deadline
from podbay.sandboxes.facets import Facet, Facets
from podbay.sandboxes.files import Watch
from podbay.sandboxes.ports import Refused
from podbay.sandboxes.sandbox import Sandbox

ENVD = "envd"
_LEAST_RENEWAL = 300


class Terms(Facet):
    """A sandbox that was made natively has the defaults."""

    on_timeout: Action = "suspend"
    auto_resume: bool = False
    retention: int | None = None
    internet: bool | None = None
    network: dict[str, Any] = {}  # noqa: RUF012
    """As it was asked for, to be shown again."""

    def deadline(self, seconds: float, action: Action | None = None) -> Deadline:
        action = action or self.on_timeout
        renewal = max(seconds, _LEAST_RENEWAL) if self.auto_resume and action == "suspend" else None
        return Deadline(at=time.time() + seconds, action=action, renewal=renewal, retention=self.retention)


@dataclass
class Cursor:
    """How much of a command's output has been sent, so that the next listener gets the rest."""

    process_id: str
    position: int = 0


@dataclass
class Watcher:
    watch: Watch
    folder: str
    with_entries: bool


@dataclass
class Session:
    cursors: OrderedDict[int, Cursor] = field(default_factory=OrderedDict)
    watchers: OrderedDict[str, Watcher] = field(default_factory=OrderedDict)


def has_ended(sandbox: Sandbox) -> bool:
    return sandbox.record.state not in lifecycle.WOKEN_BY_USE


class State:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.facets = Facets(context.fleet, "e2b", Terms)
        self._sessions: WeakKeyDictionary[Sandbox, Session] = WeakKeyDictionary()
        for sandbox, _ in self.facets.items():
            context.metrics.track(sandbox)

    def terms(self, sandbox: Sandbox) -> Terms:
        return self.facets.get(sandbox) or Terms()

    def session(self, sandbox: Sandbox) -> Session:
        if sandbox not in self._sessions:
            # A watcher leads back to its sandbox, so these would never go by themselves.
            for old in [each for each in self._sessions if each.gone.is_set()]:
                del self._sessions[old]
            self._sessions[sandbox] = Session()
        return self._sessions[sandbox]

    def is_paused(self, sandbox: Sandbox) -> bool:
        """A sandbox that sleeps only because it is idle is running, as far as these clients can tell."""
        return self.context.deadlines.has_passed(sandbox)

    @staticmethod
    def _alive(sandbox: Sandbox) -> Sandbox:
        if has_ended(sandbox):
            raise NotFound(f"the sandbox has ended: {sandbox.record.failure or 'it was deleted'}")
        return sandbox

    def owned(self, request: Request, reference: str) -> Sandbox:
        """One of the caller's, even if it has failed."""
        return find(request, ingress.whole_id(reference))

    def named(self, request: Request, reference: str | None = None) -> Sandbox:
        return self._alive(self.owned(request, reference or request.path_params["sandbox"]))

    def addressed(self, request: Request) -> Sandbox:
        try:
            return self._alive(self.context.fleet.by_id(ingress.whole_id(request.scope["target"].sandbox)))
        except NotFound as error:
            raise gone(error) from None

    async def admit(self, sandbox: Sandbox) -> None:
        try:
            await self.context.deadlines.admit(sandbox)
        except Conflict as error:
            raise gone(error) from None

    def has_token(self, request: Request, sandbox: Sandbox) -> bool:
        return self.context.tokens.opens(ENVD, sandbox.id, request.headers.get("x-access-token", "").encode())


def gone(cause: NotFound | Conflict) -> Refused:
    """Clients look for these words, to tell a sandbox that is not running from a file that is not there."""
    return Refused(f"The sandbox was not found: {cause.message}")
