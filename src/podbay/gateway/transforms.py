"""Headers that are set on a sandbox's HTTPS requests to a host. Unlike a secret, a transform allows nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from podbay.errors import InvalidRequest
from podbay.gateway.headers import HOP_BY_HOP, NAME, Headers
from podbay.gateway.rules import Rule, parse_rule
from podbay.gateway.secrets import Secret

_HTTPS = 443
_RESERVED = HOP_BY_HOP | {b"accept-encoding"}


@dataclass(frozen=True)
class Transform:
    host: Rule
    headers: Mapping[str, str] = field(repr=False)
    secrets: tuple[Secret, ...]
    """The values within the headers that a response must not give back."""

    @classmethod
    def parse(cls, host: str, headers: Mapping[str, str], secrets: Mapping[str, str]) -> Transform:
        """Raises InvalidRequest."""
        rule = parse_rule(host)
        if rule.tcp or rule.conditional or rule.network or rule.port is not None:
            raise InvalidRequest(f"a transform is for a host name or a wildcard, not {host[:200]!r}")
        for name, value in headers.items():
            if not NAME.fullmatch(name.encode()) or name.lower().encode() in _RESERVED:
                raise InvalidRequest(f"a transform cannot set the header {name[:200]!r}")
            if not value.isprintable() or value != value.strip():
                raise InvalidRequest(f"the value for {name} has a control character, or space at an end")
        return cls(rule, headers, tuple(Secret(name, value, (rule,), "", None) for name, value in secrets.items()))

    def reveal(self) -> dict[str, Any]:
        """The arguments from which `parse` makes it again, values included."""
        secrets = {secret.name: secret.value for secret in self.secrets}
        return {"host": str(self.host), "headers": dict(self.headers), "secrets": secrets}

    def apply(self, headers: Headers) -> Headers:
        ours = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        taken = {_as_read(name) for name, _ in ours}
        return [*(each for each in headers if _as_read(each[0]) not in taken), *ours]


def _as_read(name: bytes) -> bytes:
    """Some origins take an underscore for a hyphen, which would let the guest's own value stand beside ours."""
    return name.lower().replace(b"_", b"-")


def choose(transforms: Iterable[Transform], host: str, port: int) -> Transform | None:
    """The one for this very host, or else that of the longest wildcard."""
    matching = (each for each in transforms if port == _HTTPS and each.host.names(host))
    return max(matching, key=lambda each: (each.host.host == host, len(each.host.host)), default=None)
