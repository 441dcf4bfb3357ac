"""E2B's network settings as a policy. There an allow entry beats a deny entry, and here a deny rule wins."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from podbay.e2b.messages import Message
from podbay.errors import InvalidRequest
from podbay.gateway import Policy
from podbay.sandboxes.ports import Exposure
from podbay.sandboxes.transforms import Templates

_EVERYWHERE = IPv4Network("0.0.0.0/0")
_PLACEHOLDER = re.compile(r"\$\{e2b\.secrets\.([^}]*)\}")

Entries = Annotated[list[Annotated[str, Field(max_length=255)]], Field(max_length=1024)]


def _nothing(value: object) -> object:
    if value:
        raise ValueError("Podbay does not support this")
    return value


Unsupported = Annotated[Any, AfterValidator(_nothing)]


class _Transform(Message):
    model_config = ConfigDict(extra="forbid")

    headers: dict[str, Annotated[str, Field(max_length=8192)]] = Field({}, max_length=64)


class _Rule(Message):
    model_config = ConfigDict(extra="forbid")

    transform: _Transform | None = None


class Egress(Message):
    # A field that was ignored might have been the one that limits what a sandbox can do.
    model_config = ConfigDict(extra="forbid")

    allow_out: Entries | None = None
    deny_out: Entries | None = None
    dns_servers: Entries | None = None
    egress_proxy: Unsupported = None
    rules: dict[str, Annotated[list[_Rule], Field(max_length=16)]] | None = Field(None, max_length=128)

    def shown(self) -> dict[str, Any]:
        """Without the rules, which may hold credentials and are kept sealed."""
        return self.model_dump(by_alias=True, exclude_none=True, exclude={"rules", "allow_internet_access"})

    def templates(self) -> Templates:
        found: dict[str, dict[str, list[str]]] = {}
        for host, rules in (self.rules or {}).items():
            for name, value in (pair for rule in rules if rule.transform for pair in rule.transform.headers.items()):
                if "${e2b.identity." in value:
                    raise InvalidRequest("Podbay issues no identity tokens")
                found.setdefault(host, {})[name] = _PLACEHOLDER.split(value)
        return found

    def policy(self, internet: bool | None) -> Policy:
        allowed = {entry: _range(entry) for entry in self.allow_out or ()}
        names = [entry for entry, network in allowed.items() if network is None]
        ranges = [network for network in allowed.values() if isinstance(network, IPv4Network)]
        denied = [_EVERYWHERE] if internet is False else self._denied()
        if denied != [_EVERYWHERE]:
            if names:
                raise InvalidRequest(f"a domain in allowOut needs {_EVERYWHERE} (ALL_TRAFFIC) in denyOut")
            for network in ranges:
                denied = [part for each in denied for part in _without(each, network)]
            return Policy.parse(deny=map(str, denied), network="public")
        if "*" in names or _EVERYWHERE in ranges:
            return Policy.parse(network="public")
        return Policy.parse([*names, *(f"tcp://{network}:*" for network in ranges)])

    def _denied(self) -> list[IPv4Network]:
        """Guests have no IPv6, so there is none to deny."""
        networks = [_range(entry) for entry in self.deny_out or ()]
        if None in networks:
            raise InvalidRequest("denyOut takes addresses and ranges, not domains")
        return list(collapse_addresses(each for each in networks if isinstance(each, IPv4Network)))


class Update(Egress):
    allow_internet_access: bool | None = None


class Network(Egress):
    allow_public_traffic: bool = True
    expose_localhost_ports: bool = True
    mask_request_host: Annotated[str, Field(pattern=r"^([A-Za-z0-9.:\[\]_-]|\$\{PORT\})*$", max_length=255)] | None = (
        None
    )
    https_ports: Unsupported = None

    def exposure(self) -> Exposure:
        return Exposure(
            everything=self.allow_public_traffic, loopback=self.expose_localhost_ports, host=self.mask_request_host
        )


def placeholder(reference: str) -> str:
    return f"${{e2b.secrets.{reference}}}"


def as_rules(templates: Templates) -> dict[str, object]:
    def joined(pieces: Sequence[str]) -> str:
        return "".join(placeholder(piece) if odd % 2 else piece for odd, piece in enumerate(pieces))

    return {
        host: [{"transform": {"headers": {name: joined(pieces) for name, pieces in headers.items()}}}]
        for host, headers in templates.items()
    }


def _range(entry: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(entry.strip(), strict=False)
    except ValueError:
        # These would make it one of Podbay's own rules, with a meaning that E2B's lists do not have.
        if any(character in entry for character in "/:@ "):
            raise InvalidRequest(f"{entry!r} is not an address, a range or a domain") from None
        return None


def _without(network: IPv4Network, hole: IPv4Network) -> Iterator[IPv4Network]:
    if not network.overlaps(hole):
        yield network
    elif hole.subnet_of(network):
        yield from network.address_exclude(hole)
