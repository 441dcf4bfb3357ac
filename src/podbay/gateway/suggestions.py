"""From a sandbox's audit to the smallest allowlist that would have served it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from podbay.gateway.decisions import Decision, Reason
from podbay.gateway.paths import Path
from podbay.gateway.rules import WEB_PORTS, Rule, parse_rule


def suggest(decisions: Iterable[Decision], *, refused: bool = True) -> list[str]:
    """One rule for each host and port: the methods that were used, under the path that the requests share.

    It covers what was allowed and, with `refused`, what only lacked a rule. What a secret allowed needs no rule.
    """
    merged: dict[tuple[str, int | None, bool], Rule] = {}
    looked_up: set[str] = set()
    dialled: set[str] = set()
    for decision in decisions:
        if decision.kind != "dns":
            dialled.add(decision.host)
        wanted = decision.reason in (Reason.RULE, Reason.PUBLIC) or (refused and decision.reason is Reason.NO_RULE)
        text = decision.narrowest_rule() if wanted else None
        if text is None:
            continue
        if decision.kind != "dns":
            rule = parse_rule(text)
            key = (rule.host, rule.port, rule.tcp)
            merged[key] = _widen(merged.get(key, rule), rule)
        elif not decision.allowed:
            looked_up.add(text)
    tunnels = {(rule.host, rule.port) for rule in merged.values() if rule.tcp}
    needed = {
        str(rule)
        for rule in merged.values()
        if rule.tcp or not all((rule.host, port) in tunnels for port in ((rule.port,) if rule.port else WEB_PORTS))
    }
    # A refused look-up shows neither port nor path, so the whole host is the best that can be said.
    return sorted(needed | (looked_up - dialled), key=lambda text: (parse_rule(text).host, text))


def _widen(one: Rule, other: Rule) -> Rule:
    methods = one.methods | other.methods if one.methods and other.methods else frozenset()
    shared = ""
    if one.path and other.path:
        pairs = zip(one.path.text.split("/"), other.path.text.split("/"), strict=False)
        shared = "/".join(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return replace(one, methods=methods, path=Path.parse(shared) if shared else None)
