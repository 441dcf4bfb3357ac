"""What a sandbox may reach."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from podbay.errors import InvalidRequest
from podbay.gateway.rules import Rule, parse_rule

RuleSets = Mapping[str, Sequence[str]]

_MOST_RULES = 1024
# SPACE's other fields, with the values that change nothing here. The gateway opens TLS wherever a rule needs it.
_SPACE_EXTRAS: dict[str, tuple[list[object], str]] = {
    "version": (["v1"], "must be 'v1'"),
    "tls_interception": (["on", "off"], "must be 'on' or 'off'"),
    "tls_interception_exemptions": ([[]], "is not supported; use tcp:// rules"),
    "network_credential_rules": ([[]], "is not supported; use secrets"),
}


@dataclass(frozen=True, slots=True)
class Policy:
    """The default one allows nothing."""

    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    public: bool = False

    @classmethod
    def parse(
        cls,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        network: str | None = None,
        rule_sets: RuleSets | None = None,
    ) -> Policy:
        """Raises InvalidRequest. `@name` stands for the rules of that set, as they are now."""
        if network not in (None, "none", "public"):
            raise InvalidRequest(f"network must be 'public' or 'none', not {network!r}", field="network")
        sets = rule_sets or {}
        return cls(_rules(allow, sets, "allow"), _rules(deny, sets, "deny"), network == "public")

    @classmethod
    def from_space(cls, network_policy: Mapping[str, Any]) -> Policy:
        """SPACE's `{"egress": {"default_action": "deny", "allow": [{"domain": "example.com"}], "deny": []}}`."""
        for key, value in network_policy.items():
            if key in _SPACE_EXTRAS and value not in _SPACE_EXTRAS[key][0]:
                raise _bad_space(f"{key} {_SPACE_EXTRAS[key][1]}")
        given = _object(network_policy, "egress", *_SPACE_EXTRAS).get("egress")
        egress = _object(given or {}, "default_action", "allow", "deny")
        action = egress.get("default_action", "deny")
        if action not in ("allow", "deny"):
            raise _bad_space("default_action must be 'allow' or 'deny'")
        network = "public" if action == "allow" else None
        return cls.parse(_space_rules(egress.get("allow")), _space_rules(egress.get("deny")), network)

    def as_json(self) -> dict[str, Any]:
        """The arguments from which `parse` makes this policy again."""
        return {
            "allow": [str(rule) for rule in self.allow],
            "deny": [str(rule) for rule in self.deny],
            "network": "public" if self.public else "none",
        }


def _rules(texts: Iterable[str], sets: RuleSets, field: str) -> tuple[Rule, ...]:
    rules: dict[Rule, None] = {}
    for text in _expand(texts, sets, field, ()):
        rules[parse_rule(text, deny=field == "deny")] = None
        if len(rules) > _MOST_RULES:
            raise InvalidRequest(f"{field} holds more than {_MOST_RULES} rules", field=field)
    return tuple(rules)


def _expand(texts: Iterable[str], sets: RuleSets, field: str, within: tuple[str, ...]) -> Iterator[str]:
    if isinstance(texts, str):
        raise InvalidRequest(f"{field} takes a list of rules, not one string", field=field)
    for text in texts:
        if not text.startswith("@"):
            yield text
        elif text in within:
            raise InvalidRequest(f"the rule set {text} includes itself", field=field)
        elif text[1:] in sets:
            yield from _expand(sets[text[1:]], sets, field, (*within, text))
        else:
            known = ", ".join(f"@{name}" for name in sorted(sets)) or "none"
            raise InvalidRequest(f"there is no rule set {text!r}; this server has {known}", field=field)


def _space_rules(entries: object) -> Iterator[str]:
    if not isinstance(entries, list | None):
        raise _bad_space("allow and deny must be lists")
    for entry in entries or ():
        given = [item for item in _object(entry, "ip", "cidr", "domain", "wildcard_domain").items() if item[1]]
        if len(given) != 1 or not isinstance(given[0][1], str):
            raise _bad_space("an entry must have exactly one of ip, cidr, domain and wildcard_domain")
        kind, value = given[0]
        if kind in ("domain", "wildcard_domain"):
            rule = value if kind == "domain" else "*." + value.removeprefix("*.")
            if any(character in rule for character in " :/@"):
                raise _bad_space(f"{value!r} is not a domain")
        else:
            rule = str(Rule(value, tcp=True)) + ":*"
            if parse_rule(rule).network is None:
                raise _bad_space(f"{value!r} is not an address or a range")
        yield rule


def _object(value: object, *keys: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not set(value) <= set(keys):
        raise _bad_space(f"expected an object with no keys but {', '.join(keys)}")
    return value


def _bad_space(cause: str) -> InvalidRequest:
    return InvalidRequest(f"bad network_policy: {cause}", field="network_policy")
