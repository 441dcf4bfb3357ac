"""The record of what the gateway decided, and why."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal, get_args

from podbay.errors import InvalidRequest
from podbay.gateway.names import join_authority
from podbay.gateway.paths import Path
from podbay.gateway.rules import WEB_PORTS, parse_rule

Kind = Literal["dns", "tcp", "tls", "http"]


class Reason(StrEnum):
    RULE = "rule"
    SECRET = "secret"
    PUBLIC = "public"
    NO_RULE = "no_rule"
    DENY_RULE = "deny_rule"
    CLOSED_ADDRESS = "closed_address"
    UNKNOWN_ADDRESS = "unknown_address"
    HOST_MISMATCH = "host_mismatch"
    MALFORMED = "malformed"
    UNSUPPORTED = "unsupported"
    FOREIGN_CREDENTIAL = "foreign_credential"
    REVOKED = "revoked"
    LIMIT = "limit"
    UNRESOLVED = "unresolved"
    UNREACHABLE = "unreachable"
    BAD_CERTIFICATE = "bad_certificate"
    BAD_RESPONSE = "bad_response"
    OVERFLOW = "overflow"

    @property
    def allows(self) -> bool:
        return self in _ALLOWING

    @property
    def failure(self) -> bool:
        """The policy allowed it, and the origin could not be used."""
        return self in _FAILURES


_ALLOWING = frozenset({Reason.RULE, Reason.SECRET, Reason.PUBLIC})
_FAILURES = frozenset({Reason.UNRESOLVED, Reason.UNREACHABLE, Reason.BAD_CERTIFICATE, Reason.BAD_RESPONSE})


class Refusal(Exception):
    """Why something is not passed on. Guests read `detail`, so it never quotes an origin or a header's value."""

    def __init__(self, reason: Reason, detail: str, rule: str = "") -> None:
        super().__init__(detail)
        self.reason, self.detail, self.rule = reason, detail, rule


@dataclass(frozen=True, slots=True)
class Decision:
    """`count` alike decisions, the first made at `time`. Every text in it is printable ASCII.

    `kind` is `dns` for a look-up, `http` for a request, `tls` for web traffic that was not opened, and `tcp` for any
    other connection. `path` has no query. `secrets` names those put into the request, and `inert` those whose
    placeholder was sent where it is not replaced.
    """

    kind: Kind
    reason: Reason
    host: str = ""
    port: int = 0
    method: str = ""
    path: str = ""
    rule: str = ""
    detail: str = ""
    secrets: tuple[str, ...] = ()
    inert: tuple[str, ...] = ()
    time: float = 0.0
    count: int = 1

    @property
    def allowed(self) -> bool:
        return self.reason.allows

    @property
    def target(self) -> str:
        """What was asked for, on one line."""
        return f"{self.method} {join_authority(self.host, self.port or None)}{self.path}".strip()

    @property
    def permit(self) -> str | None:
        """The allow rule that would have let a refusal through, if any would."""
        return self.narrowest_rule() if self.reason is Reason.NO_RULE else None

    def narrowest_rule(self) -> str | None:
        if self.kind == "tcp":
            text = f"tcp://{join_authority(self.host, self.port)}"
        else:
            port = None if self.port in (0, *WEB_PORTS) else self.port
            text = f"{self.method} {join_authority(self.host, port)}{_rule_path(self.path)}"
        try:
            return str(parse_rule(text))
        except InvalidRequest:
            return None

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"allowed": self.allowed, "permit": self.permit}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Decision:
        """Raises ValueError or TypeError at what the gateway process would send only if it had been subverted."""
        given = {name: data[name] for name in cls.__slots__ if name in data}
        given.update(reason=Reason(data["reason"]), secrets=tuple(data["secrets"]), inert=tuple(data["inert"]))
        made = cls(**given)
        text = "".join((made.host, made.method, made.path, made.rule, made.detail, *made.secrets, *made.inert))
        numbers = (type(made.port), type(made.count), type(made.time)) == (int, int, float)
        if not (numbers and made.kind in get_args(Kind) and text.isascii() and text.isprintable()):
            raise ValueError("not a decision")
        return made


def _rule_path(raw: str) -> str:
    try:
        text = Path.parse(raw).text.replace("*", "%2A")
    except ValueError:
        return ""
    # After an address, "/24" alone would mean a range.
    return text.rstrip("/") + "/"
