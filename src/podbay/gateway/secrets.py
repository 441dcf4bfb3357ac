"""A credential that a sandbox can use but not read."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from podbay.errors import InvalidRequest
from podbay.gateway.headers import HOP_BY_HOP, NAME
from podbay.gateway.rules import Rule, parse_rule

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_LONGEST = 8192


def placeholder(name: str) -> str:
    """What guests see. It depends on the name alone, so it outlives rotation and tells nothing of the value."""
    return f"podbay-{name}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class Secret:
    """Made by `parse`. The value stays out of its repr and out of every error."""

    name: str
    value: str = field(repr=False)
    hosts: tuple[Rule, ...]
    env: str
    header: str | None

    @classmethod
    def parse(
        cls, name: str, value: str, hosts: Iterable[str], env: str | None = None, header: str | None = None
    ) -> Secret:
        """Raises InvalidRequest. Each of `hosts` is an HTTP rule; `header` is such as `Authorization: Bearer {}`."""
        if not _NAME.fullmatch(name):
            raise InvalidRequest("a secret's name is 1 to 64 letters, digits, '_', '.' or '-'", field="name")
        if not 0 < len(value) <= _LONGEST or not value.isprintable() or value != value.strip():
            raise InvalidRequest(
                f"a secret's value is 1 to {_LONGEST} characters, with no control character and no space at either end",
                field="value",
            )
        env = env or "_" * name[0].isdigit() + re.sub(r"\W", "_", name).upper()
        if not _VARIABLE.fullmatch(env):
            raise InvalidRequest(f"{env!r} cannot be the name of an environment variable", field="env")
        if header is not None:
            _check_header(header)
        return cls(name, value, _bindings(hosts), env, header)

    @cached_property
    def placeholder(self) -> str:
        return placeholder(self.name)

    @cached_property
    def template(self) -> tuple[bytes, bytes] | None:
        """The name and the finished value of the header that this secret sets."""
        if self.header is None:
            return None
        name, _, pattern = self.header.partition(":")
        return name.encode(), pattern.strip().replace("{}", self.value).encode()

    def reveal(self) -> dict[str, Any]:
        """The arguments from which `parse` makes this secret again, value included."""
        hosts = [str(rule) for rule in self.hosts]
        return {"name": self.name, "value": self.value, "hosts": hosts, "env": self.env, "header": self.header}


def _bindings(hosts: Iterable[str]) -> tuple[Rule, ...]:
    try:
        rules = tuple(parse_rule(host) for host in hosts)
    except InvalidRequest as error:
        raise InvalidRequest(error.message, field="hosts") from None
    if not rules:
        raise InvalidRequest("a secret must be bound to at least one host", field="hosts")
    if any(rule.tcp for rule in rules):
        raise InvalidRequest("a secret cannot be put into uninspected tcp:// traffic", field="hosts")
    return rules


def _check_header(header: str) -> None:
    name, _, pattern = header.partition(":")
    if not header.isprintable() or not NAME.fullmatch(name.encode()) or pattern.count("{}") != 1:
        raise InvalidRequest("a secret's header is written as 'Authorization: Bearer {}'", field="header")
    if name.lower().encode() in HOP_BY_HOP:
        raise InvalidRequest(f"the gateway writes the {name} header itself", field="header")
