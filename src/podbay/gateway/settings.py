"""What the operator decides. Nothing here can be set for a sandbox or by one."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from ipaddress import ip_network
from typing import Any
from urllib.parse import SplitResult, urlsplit

from podbay.errors import InvalidRequest
from podbay.gateway.names import canonical_host, literal, split_authority
from podbay.gateway.policy import Policy


@dataclass(frozen=True)
class Limits:
    """For each sandbox."""

    connections: int = 256
    connections_per_second: int = 500
    requests: int = 256
    queries_per_second: int = 500
    head_seconds: float = 30
    dial_seconds: float = 20
    idle_seconds: float = 3600
    lifetime_seconds: float = 24 * 3600


@dataclass(frozen=True)
class Settings:
    """Raises InvalidRequest. `nameservers` (`ADDRESS[:PORT]`) take the place of the host's own."""

    hosts: Mapping[str, str] = field(default_factory=dict)
    private_networks: Sequence[str] = ()
    rule_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ca_files: Sequence[str] = ()
    nameservers: Sequence[str] = ()
    http_proxy: str | None = field(default=None, repr=False)
    https_proxy: str | None = field(default=None, repr=False)
    no_proxy: str = ""
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        _check("hosts", _pin, self.hosts.items())
        _check("private_networks", ip_network, self.private_networks)
        _check("nameservers", parse_nameserver, self.nameservers)
        _check("limits", _positive, asdict(self.limits).items())
        for name in self.rule_sets:
            _check(f"rule_sets.{name}", lambda rule: Policy.parse(deny=[rule], rule_sets=self.rule_sets), [f"@{name}"])
        for variable, url in (("HTTP_PROXY", self.http_proxy), ("HTTPS_PROXY", self.https_proxy)):
            try:
                if url:
                    parse_proxy(url)
            except ValueError as error:
                raise InvalidRequest(f"bad {variable} in the server's environment: {error}") from None

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"ca_files": [str(path) for path in self.ca_files]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Settings:
        given = {name: value for name, value in data.items() if name != "limits"}
        _check("limits", _known, data.get("limits", {}))
        return cls(**given, limits=Limits(**data.get("limits", {})))


def parse_nameserver(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        host, port = split_authority(text)
        if literal(host) is not None:
            return host, port or 53
    raise ValueError(f"{text!r} is not ADDRESS[:PORT], with an IPv6 address in brackets")


def parse_proxy(url: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and canonical_host(parts.hostname or "") and parts.port != 0:
            return parts
    except ValueError:
        pass  # Its message could quote the password.
    raise ValueError("expected http[s]://[USER:PASSWORD@]HOST[:PORT]")


def _pin(entry: tuple[str, str]) -> None:
    name, address = entry
    with suppress(ValueError):
        if canonical_host(name) and literal(canonical_host(address)) is not None:
            return
    raise ValueError(f"{name!r} = {address!r} is not a name and an address; ports and wildcards belong in rules")


def _known(limit: str) -> None:
    if limit not in (names := list(asdict(Limits()))):
        raise ValueError(
            f"unknown limit {limit!r}; the nearest is {difflib.get_close_matches(limit, names, 1, 0)[0]!r}"
        )


def _positive(limit: tuple[str, float]) -> None:
    if not 0 < limit[1] < math.inf:
        raise ValueError(f"{limit[0]} must be a number above 0")


def _check(setting: str, parse: Callable[[Any], object], entries: Iterable[object]) -> None:
    for entry in entries:
        try:
            parse(entry)
        except (ValueError, InvalidRequest) as error:
            raise InvalidRequest(f"bad gateway.{setting}: {error}", field=f"gateway.{setting}") from None
