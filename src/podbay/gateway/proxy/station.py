"""All that the gateway holds for one sandbox. Its identity is the socket that its bytes arrive on, and nothing else."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from podbay.gateway.aliases import Lookups
from podbay.gateway.decisions import Decision, Reason, Refusal
from podbay.gateway.journal import Journal
from podbay.gateway.judge import Judge, Route, Verdict
from podbay.gateway.policy import Policy
from podbay.gateway.proxy.dialer import Dialer
from podbay.gateway.proxy.fairness import Rate, Share
from podbay.gateway.proxy.leaves import Leaves
from podbay.gateway.proxy.pool import Pool
from podbay.gateway.scrubber import spellings
from podbay.gateway.secrets import Secret
from podbay.gateway.settings import Limits

_VALUES_KEPT = 4


class Station:
    def __init__(self, limits: Limits, dialer: Dialer, leaves: Leaves) -> None:
        self.limits, self.dialer, self.leaves = limits, dialer, leaves
        self.judge = Judge(Policy())
        self.journal = Journal()
        self.lookups = Lookups()
        self.share = Share()
        self.pool = Pool(dialer, self.share)
        self.requests = asyncio.Semaphore(limits.requests)
        self.streams = 0
        self.queries = Rate(limits.queries_per_second)
        self.grants: set[Grant] = set()
        self._values: dict[str, list[str]] = {}

    def record(self, decision: Decision) -> None:
        self.journal.add(decision, time.time())

    def refuse(self, subject: Decision, refusal: Refusal) -> Decision:
        decision = replace(subject, reason=refusal.reason, rule=refusal.rule, detail=refusal.detail, secrets=())
        self.record(decision)
        return decision

    def enforce(self, judge: Judge) -> None:
        """Judge everything in flight again, and cut what no longer passes. Nothing runs in between."""
        self.judge = judge
        self._values = {
            secret.name: list(dict.fromkeys([secret.value, *self._values.get(secret.name, ())]))[:_VALUES_KEPT]
            for secret in (*judge.secrets, *(each for transform in judge.transforms for each in transform.secrets))
        }
        for grant in list(self.grants):
            grant.review()

    def needles(self, secrets: tuple[Secret, ...]) -> set[bytes]:
        """What to mask. Earlier values count too: a rotated credential usually works for a while yet."""
        return {form for secret in secrets for value in self._values[secret.name] for form in spellings(value)}


class Grant:
    """Permission for one tunnel or request, for as long as it lasts. `decide` raises Refusal once it is barred."""

    def __init__(
        self, station: Station, subject: Decision, decide: Callable[[Judge], Verdict], cut: Callable[[], None]
    ) -> None:
        self._station, self._subject, self._decide, self._cut = station, subject, decide, cut
        self._verdict = Verdict(subject.reason, subject.rule)
        self._route: Route | None = None
        self._revoked = False
        self._stop: Callable[[], None] = lambda: None

    def __enter__(self) -> Grant:
        self._station.grants.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._station.grants.discard(self)

    def check(self, route: Route) -> None:
        """Raises Refusal unless the address may be dialled."""
        if self._revoked:
            # Its task may get one more step before the cancellation reaches it.
            raise asyncio.CancelledError
        self._station.judge.check_route(self._verdict, route, self._subject.port)

    def use(self, route: Route, stop: Callable[[], None]) -> None:
        """Bytes are about to flow, and `stop` ends them at once. The policy may have changed during the dial."""
        self.check(route)
        if self._route is None:
            self._station.record(self._subject)
        self._route, self._stop = route, stop

    def review(self) -> None:
        try:
            self._verdict = self._decide(self._station.judge)
            if self._route:
                self.check(self._route)
        except Refusal as refusal:
            self._station.grants.discard(self)
            self._station.refuse(self._subject, Refusal(Reason.REVOKED, f"now {refusal.detail}", refusal.rule))
            self._revoked = True
            self._stop()
            self._cut()
