"""Applies a policy and the attached secrets to names, connections, requests and addresses. Deny rules come first."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from podbay.gateway.aliases import alias
from podbay.gateway.decisions import Reason, Refusal
from podbay.gateway.paths import Path
from podbay.gateway.policy import Policy
from podbay.gateway.rules import ANY_PORT, Rule
from podbay.gateway.secrets import Secret
from podbay.gateway.transforms import Transform, choose


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    rule: str = ""

    @property
    def objection(self) -> str:
        """Empty if it allows."""
        if self.reason is Reason.DENY_RULE:
            return f"the rule '{self.rule}' denies it"
        return "no rule allows it" if self.reason is Reason.NO_RULE else ""

    def require(self) -> Verdict:
        if objection := self.objection:
            raise Refusal(self.reason, objection, self.rule)
        return self


@dataclass(frozen=True, slots=True)
class Route:
    """Where a host leads. `address` is None if only the operator's proxy knows; `private` if the operator opened it."""

    address: str | None
    private: bool = False


@dataclass(frozen=True, slots=True)
class Terms:
    """All that a policy says about one host and port."""

    allow: tuple[tuple[Rule, Verdict], ...]
    deny: tuple[tuple[Rule, Verdict], ...]
    secrets: tuple[Secret, ...]
    otherwise: Verdict
    by_path: bool
    by_request: bool
    transform: Transform | None

    def reach(self) -> Verdict:
        """Whether any request at all could pass."""
        denials = (verdict for rule, verdict in self.deny if not rule.conditional)
        return next(denials, self.allow[0][1] if self.allow else self.otherwise)

    def tunnel(self) -> Verdict:
        """A deny rule, a secret or a transform needs to see each request, which rules out a tunnel."""
        if self.deny:
            return self.deny[0][1]
        if self.secrets or self.transform:
            return Verdict(Reason.NO_RULE)
        return next((verdict for rule, verdict in self.allow if rule.tcp), self.otherwise)

    def passage(self) -> Verdict:
        """As `tunnel`, for TLS on the public network, where a plain rule also counts: it opens private ranges."""
        verdict = self.tunnel()
        if verdict.reason is Reason.PUBLIC:
            return next((found for rule, found in self.allow if not rule.conditional), verdict)
        return verdict

    def request(self, method: str, path: Path | None) -> Verdict:
        for rule, verdict in self.deny:
            if rule.bars(method, path):
                return verdict
        for rule, verdict in self.allow:
            if rule.admits(method, path):
                return verdict
        return self.otherwise


class Judge:
    def __init__(self, policy: Policy, secrets: Iterable[Secret] = (), transforms: Iterable[Transform] = ()) -> None:
        self.public = policy.public
        self.secrets, self.transforms = tuple(secrets), tuple(transforms)
        self._deny = [(rule, Verdict(Reason.DENY_RULE, str(rule))) for rule in policy.deny]
        self._allow = [(rule, Verdict(Reason.SECRET, str(rule))) for secret in self.secrets for rule in secret.hosts]
        self._allow += [(rule, Verdict(Reason.RULE, str(rule))) for rule in policy.allow]
        self._otherwise = Verdict(Reason.PUBLIC if policy.public else Reason.NO_RULE)
        self.terms = lru_cache(maxsize=256)(self._terms)

    def name(self, host: str) -> Verdict:
        """Whether a look-up is answered."""
        for rule, verdict in self._deny:
            if rule.port in (None, ANY_PORT) and not rule.conditional and rule.names(host):
                return verdict
        return next((verdict for rule, verdict in self._allow if rule.names(host)), self._otherwise)

    def named(self, address: str) -> list[str]:
        """The names in the rules that have this alias."""
        exact = (rule.host for rule, _ in self._allow if not rule.network and rule.host[0] != "*")
        return [host for host in exact if alias(host) == address]

    def check_route(self, verdict: Verdict, route: Route, port: int) -> None:
        """Raises Refusal if an allowed host leads to an address that is not."""
        for rule, denial in self._deny:
            if route.address and rule.network and not rule.conditional and rule.closes(route.address, port):
                denial.require()
        if route.private and verdict.reason is Reason.PUBLIC:
            raise Refusal(Reason.NO_RULE, "the address is private, so it needs a rule of its own")

    def _terms(self, host: str, port: int) -> Terms:
        allow = tuple(entry for entry in self._allow if entry[0].opens(host, port))
        deny = tuple(entry for entry in self._deny if entry[0].closes(host, port))
        secrets = tuple(secret for secret in self.secrets if any(rule.opens(host, port) for rule in secret.hosts))
        rules = [rule for rule, _ in allow + deny]
        by_path, by_request = any(rule.path for rule in rules), any(rule.conditional for rule in rules)
        return Terms(allow, deny, secrets, self._otherwise, by_path, by_request, choose(self.transforms, host, port))
