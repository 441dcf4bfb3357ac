"""The rule language: `[METHODS ][tcp://]HOST[:PORT][/PATH]`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_network

from podbay.errors import InvalidRequest
from podbay.gateway.names import Network, canonical_host, join_authority, literal, parse_port
from podbay.gateway.paths import Path

# CONNECT would open a blind tunnel and TRACE echoes credentials, so neither can be allowed.
METHODS = frozenset(
    {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"}
    | {"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"}
)
WEB_PORTS = (80, 443)
ANY_PORT = 0

_SHAPE = re.compile(
    r"(?:(?P<methods>[A-Za-z]+(?:, ?[A-Za-z]+)*) +)?(?:(?P<scheme>[a-z0-9]+)://)?"
    r"(?:(?P<network>(?:[0-9.]+|\[[0-9a-fA-F:]+\])/[0-9]{1,3})(?=:|$)|(?P<host>\[[^\]]*\]|[^\s:/]+))"
    r"(?::(?P<port>[^/]*))?(?P<path>/.*)?"
)
_COUNTRY_SUFFIX = re.compile(r"(ac|co|com|edu|go|gov|ne|net|or|org)\.[a-z]{2}")
_LONGEST = 2048


@dataclass(frozen=True, slots=True)
class Rule:
    """`host` is a name, `*.name`, an address or a range; for the last two, `network` is set."""

    host: str
    port: int | None = None
    methods: frozenset[str] = frozenset()
    path: Path | None = None
    tcp: bool = False
    network: Network | None = None

    def __str__(self) -> str:
        methods = ",".join(sorted(self.methods)) + " " if self.methods else ""
        host, slash, length = self.host.partition("/")
        port = "" if self.port is None else f":{self.port or '*'}"
        path = self.path.text if self.path else ""
        if self.network and path[1:].isdigit():
            path += "/"  # Otherwise it would be read back as the length of a range.
        return f"{methods}{'tcp://' if self.tcp else ''}{join_authority(host)}{slash}{length}{port}{path}"

    @property
    def conditional(self) -> bool:
        """Whether it takes a look at the request to apply this rule."""
        return bool(self.methods or self.path)

    def names(self, host: str) -> bool:
        if self.network:
            address = literal(host)
            return address is not None and address in self.network
        return host.endswith(self.host[1:]) if self.host[0] == "*" else host == self.host

    def opens(self, host: str, port: int) -> bool:
        """As an allow rule, in which no port means the web's two."""
        return (port in WEB_PORTS if self.port is None else self.port in (port, ANY_PORT)) and self.names(host)

    def closes(self, host: str, port: int) -> bool:
        """As a deny rule, in which no port means all."""
        return self.port in (None, port, ANY_PORT) and self.names(host)

    def admits(self, method: str, path: Path | None) -> bool:
        if self.methods and method not in self.methods:
            return False
        return self.path is None or (path is not None and path.surely_under(self.path))

    def bars(self, method: str, path: Path | None) -> bool:
        if self.methods and method not in self.methods:
            return False
        return self.path is None or path is None or path.possibly_under(self.path)


@lru_cache(maxsize=4096)
def parse_rule(text: str, *, deny: bool = False) -> Rule:
    """Raises InvalidRequest with the cause. A deny rule may be as wide as it likes."""
    try:
        rule = _parse(text.strip())
        if len(str(rule)) > _LONGEST:
            raise ValueError("it is too long")
        if not deny:
            _refuse_wide(rule)
    except ValueError as error:
        raise InvalidRequest(f"bad network rule {text[:200]!r}: {error}", field="deny" if deny else "allow") from None
    return rule


def _parse(text: str) -> Rule:
    shape = _SHAPE.fullmatch(text) if len(text) <= _LONGEST else None
    if not shape:
        raise ValueError("expected [METHODS ]HOST[:PORT][/PATH] or tcp://HOST:PORT")
    if shape["scheme"] not in (None, "tcp"):
        raise ValueError(f"leave out '{shape['scheme']}://'; a host alone covers HTTP and HTTPS")
    methods = frozenset(shape["methods"].upper().replace(" ", "").split(",")) if shape["methods"] else frozenset()
    if unknown := methods - METHODS:
        raise ValueError(f"the gateway does not pass the method {min(unknown)}")
    if shape["scheme"] and (methods or shape["path"]):
        raise ValueError("a tcp:// rule is not inspected, so it can have no method or path")
    port = None if shape["port"] is None else ANY_PORT if shape["port"] == "*" else parse_port(shape["port"])
    host, network = _range(shape["network"]) if shape["network"] else _host(shape["host"])
    return Rule(host, port, methods, _prefix(shape["path"] or "/"), bool(shape["scheme"]), network)


def _range(text: str) -> tuple[str, Network]:
    network = ip_network(text.replace("[", "").replace("]", ""))
    return str(network.network_address if network.num_addresses == 1 else network), network


def _host(text: str) -> tuple[str, Network | None]:
    bare = text.removeprefix("*.")
    if "*" in bare:
        raise ValueError("a wildcard is written *.example.com; for every host, use the public network")
    host = canonical_host(bare)
    address = literal(host)
    if bare == text:
        return host, None if address is None else ip_network(address)
    if address is not None:
        raise ValueError("an address takes no wildcard; write a range such as 198.51.100.0/24")
    return f"*.{host}", None


def _prefix(text: str) -> Path | None:
    if any(character in text for character in "*?;"):
        raise ValueError("a path is a plain prefix, with no wildcard, query or parameter")
    path = Path.parse(text)
    return Path.parse(path.text.rstrip("/")) if path.strict else None


def _refuse_wide(rule: Rule) -> None:
    if rule.tcp and rule.port is None:
        raise ValueError("a tcp:// rule needs a port, or :* for all")
    suffix = rule.host.removeprefix("*.")
    if suffix != rule.host and ("." not in suffix or _COUNTRY_SUFFIX.fullmatch(suffix)):
        raise ValueError("anyone can register a name under that wildcard; name a domain, or use the public network")
