"""The checks, in one module for each category."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase

from podbay.errors import InvalidRequest
from podbay.verify.checks import (
    addresses,
    agent,
    api,
    clones,
    credentials,
    dns,
    gateway,
    host,
    http,
    jail,
    limits,
    link,
    neighbours,
    policy,
    secrets,
    tenants,
    volumes,
)
from podbay.verify.verdicts import Check

# `limits` is late, so that its slow connections have timed out, and `gateway` is later, since it cuts them.
_MODULES = (
    *(host, jail, neighbours, volumes, api, tenants, policy, dns, addresses, link, http),
    *(credentials, secrets, agent, clones, limits, gateway),
)
ALL = [check for module in _MODULES for check in module.check.checks]


def select(patterns: Sequence[str]) -> list[Check]:
    """Each pattern is a category, a check's name, or either with wildcards. With none, all checks."""
    chosen: set[Check] = set()
    for given in patterns or ["*"]:
        pattern = given.strip().lower().replace("-", "_")
        found = {check for check in ALL if fnmatchcase(check.name, pattern) or fnmatchcase(check.category, pattern)}
        if not found:
            names = [name for check in ALL for name in (check.category, check.name)]
            nearest = difflib.get_close_matches(pattern[:100], names, 1, 0)[0]
            raise InvalidRequest(f"there is no check {given[:100]!r}; the nearest is {nearest!r}. --list shows all")
        chosen |= found
    return [check for check in ALL if check in chosen]
