"""Requests for a port in a sandbox: which port they name, who may make them, and what the guest gets to see."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from podbay.api import proxy
from podbay.api.context import Context
from podbay.api.tokens import bearer
from podbay.errors import Conflict, Forbidden, InvalidRequest, NotFound
from podbay.sandboxes.ports import Refused
from podbay.sandboxes.sandbox import Sandbox

TRAFFIC = "traffic"
# Each has E2B's name beside ours.
_SANDBOX = (b"podbay-sandbox", b"e2b-sandbox-id")
_PORT = (b"podbay-port", b"e2b-sandbox-port")
_TOKEN = (b"podbay-traffic-token", b"e2b-traffic-access-token")
_OURS = frozenset((*_SANDBOX, *_PORT, *_TOKEN))
_HOST = re.compile(rb"([0-9]{1,5})-([a-z0-9]+)\.")
_ID = re.compile(r"(?:sbx_)?([0-9a-f]{20})")
# A browser cannot navigate with routing headers. Should it hold such a reply all the same, it must not keep or run it.
INERT = [
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
]


class Target(NamedTuple):
    sandbox: str
    port: int
    own_origin: bool
    """Whether the host name is the port's own. Otherwise it is the API's."""


def label(sandbox_id: str) -> str:
    """An id as it is in host names, which cannot hold an underscore."""
    return sandbox_id.removeprefix("sbx_")


def whole_id(reference: str) -> str:
    """A name or a prefix could be guessed."""
    if not (whole := _ID.fullmatch(reference)):
        raise NotFound(f"there is no sandbox {reference[:64]!r}")
    return f"sbx_{whole[1]}"


def _header(headers: Mapping[bytes, bytes], names: Iterable[bytes]) -> bytes:
    return next((headers[name] for name in names if name in headers), b"")


def target(headers: Mapping[bytes, bytes]) -> Target | None:
    if (named := _HOST.match(headers.get(b"host", b"").lower())) and _ID.fullmatch(named[2].decode()):
        port, sandbox, own_origin = named[1], named[2], True
    elif sandbox := _header(headers, _SANDBOX):
        port, own_origin = _header(headers, _PORT), False
    else:
        return None
    if not (port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise InvalidRequest("a port is a number from 1 to 65535", field="port")
    return Target(sandbox.decode("latin-1"), int(port), own_origin)


def has_token(context: Context, sandbox: Sandbox, headers: Mapping[bytes, bytes]) -> bool:
    return context.tokens.opens(TRAFFIC, sandbox.id, _header(headers, _TOKEN))


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    context: Context = scope["podbay"]
    wanted: Target = scope["target"]
    try:
        sandbox = context.fleet.by_id(whole_id(wanted.sandbox))
        exposure = context.ports.exposure(sandbox)
        if not (exposure.is_public(wanted.port) or has_token(context, sandbox, dict(scope["headers"]))):
            raise Forbidden("this port is private: send the sandbox's traffic token, or publish the port")
        await context.deadlines.admit(sandbox)
        headers = [
            (name, value)
            for name, value in scope["headers"]
            if name not in _OURS
            and not (name == b"authorization" and context.keyring.find(bearer(value.decode("latin-1"))))
        ]
        if exposure.host:
            masked = exposure.host.replace("${PORT}", str(wanted.port)).encode()
            headers = [(b"x-forwarded-host" if name == b"host" else name, value) for name, value in headers]
            headers.insert(0, (b"host", masked))
        async with context.ports.connect(sandbox, wanted.port) as connection:
            forward = proxy.request if scope["type"] == "http" else proxy.websocket
            await forward(scope, receive, send, connection, headers, _as_it_is if wanted.own_origin else _disarmed)
    except (NotFound, Conflict) as error:
        raise Refused(f"a running sandbox was not found: {error.message}", reason="sandbox_not_running") from None


def _as_it_is(headers: proxy.Headers) -> proxy.Headers:
    return headers


def _disarmed(headers: proxy.Headers) -> proxy.Headers:
    """Leave out what would outlast the reply and act on the whole origin."""
    lasting = (b"set-cookie", b"clear-site-data", b"alt-svc", b"strict-transport-security", b"cache-control")
    return [*(each for each in headers if not each[0].startswith((*lasting, b"access-control-"))), *INERT]
