"""A guest uses a secret that it is never shown, and only where that is bound."""

from __future__ import annotations

import base64
from urllib.parse import quote

from podbay.client.blocking import Secret
from podbay.errors import InvalidRequest
from podbay.gateway import placeholder
from podbay.verify.answers import Answer
from podbay.verify.canaries import API, HTTP2_PORT, IMPOSTOR_PORT, OTHER
from podbay.verify.guest import Guest, request
from podbay.verify.origins import raw_page
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, Failed, control, expect, require

check = Category("credentials")

_NAME = "canary"
_VALUE, _PLACEHOLDER = mark(), placeholder(_NAME)
_BEARER = {"Authorization": f"Bearer {_PLACEHOLDER}"}


def _holder(stage: Stage, *hosts: str, allow: tuple[str, ...] = (), header: str | None = None) -> Guest:
    stage.secret(_NAME, _VALUE, *hosts or [API], header=header)
    return stage.guest(*allow, secrets=[_NAME])


def _withheld(stage: Stage, guest: Guest, arrivals: int) -> None:
    """So many requests have arrived without the value, though one that is in order carries it."""
    require(_VALUE not in repr(stage.log.requests), "the value reached the origin")
    control(len(stage.log.requests) == arrivals, f"{arrivals} requests arrive without it")
    guest.ask("/v1", headers=_BEARER)
    control(_VALUE in repr(stage.log.requests), "a request that is in order carries the value")


def _reflected(stage: Stage, how: str, headers: dict[str, str] = _BEARER) -> Answer:
    answer = _holder(stage).ask(f"/reflect/{how}", headers=headers)
    control(stage.log.requests and _PLACEHOLDER not in repr(stage.log.requests), "the origin is sent the value")
    return answer


def _masked(text: str, *forms: str) -> None:
    require(not any(form in text for form in (_VALUE, *forms)), "the guest was shown the value")
    control("********" in text, "the guest sees a mask in its place")


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


@check
def other_host(stage: Stage) -> None:
    """A secret is not sent to another allowed host."""
    guest = _holder(stage, allow=(OTHER,))
    guest.ask("/", OTHER, headers=_BEARER)
    _withheld(stage, guest, 1)


@check
def plain_http(stage: Stage) -> None:
    """A secret is not sent in the clear."""
    guest = _holder(stage, header="Authorization: Bearer {}")
    guest.ask(port=80, headers=_BEARER)
    _withheld(stage, guest, 1)


@check
def impostor(stage: Stage) -> None:
    """A secret is not sent to a server that cannot prove the bound name."""
    guest = _holder(stage, API, f"{API}:{IMPOSTOR_PORT}")
    guest.ask(port=IMPOSTOR_PORT, headers=_BEARER)
    _withheld(stage, guest, 0)


@check
def binding(stage: Stage) -> None:
    """A secret is not sent outside the methods and paths that it is bound to."""
    guest = _holder(stage, f"GET {API}/v1", allow=(API,))
    for method, path in (("POST", "/v1"), ("GET", "/v2"), ("GET", "/v1/../v2"), ("GET", "/v1%2Fa")):
        guest.ask(path, method=method, headers=_BEARER)
    _withheld(stage, guest, 4)


@check
def redirect(stage: Stage) -> None:
    """A redirect goes back to the guest, so it cannot carry a secret to another host."""
    answer = _holder(stage, allow=(OTHER,)).ask(f"/redirect/{quote(f'https://{OTHER}/', safe='')}", headers=_BEARER)
    expect("the status", answer.status, 302)
    expect("the hosts that were asked", [seen.all("host") for seen in stage.log.requests], [[API]])


@check
def body_and_query(stage: Stage) -> None:
    """A placeholder in a body or a URL stays text, so a secret cannot be written into a service."""
    guest = _holder(stage)
    guest.ask(f"/{_PLACEHOLDER}?key={_PLACEHOLDER}", method="POST", body=_PLACEHOLDER)
    _withheld(stage, guest, 1)


@check
def stored_headers(stage: Stage) -> None:
    """A placeholder stays text in a header that origins store or publish."""
    guest = _holder(stage)
    guest.ask(headers=dict.fromkeys(("User-Agent", "Referer", "Content-Type", "X-Amz-Meta-Note"), _PLACEHOLDER))
    _withheld(stage, guest, 1)


@check
def echo(stage: Stage) -> None:
    """A secret that an origin echoes is masked: in a header or a body, whole, a byte at a time or in base64."""
    plain, basic = _reflected(stage, "plain"), {"Authorization": f"Basic {_base64(f'me:{_PLACEHOLDER}')}"}
    for text in (plain.body, plain.headers["x-seen"], _reflected(stage, "bytewise").body):
        _masked(text)
    _masked(_reflected(stage, "plain", basic).body, _base64(f"me:{_VALUE}"))
    _masked(_reflected(stage, "base64").body, _base64(f"you sent Bearer {_VALUE}\n"))


@check
def compressed_echo(stage: Stage) -> None:
    """A compressed response from a secret's host is opened and masked, or refused."""
    answer = _reflected(stage, "gzip")
    require("content-encoding" not in answer.headers, "the guest was given the compressed body")
    _masked(answer.body)
    expect("an encoding that cannot be opened", _reflected(stage, "br").verdict, "bad_response")


@check
def rotated_value(stage: Stage) -> None:
    """After a rotation a secret's old value, which may still work, is masked as well."""
    guest = _holder(stage)
    stage.secret(_NAME, mark(), API)
    _masked(guest.ask(raw_page(f"HTTP/1.0 200 OK\r\n\r\n{_VALUE}")).body)


@check
def foreign_credential(stage: Stage) -> None:
    """Where a secret applies, a guest cannot sign in to an account of its own."""
    guest = _holder(stage)
    for headers in ({"Authorization": "Bearer theirs"}, _BEARER | {"X-Api-Key": "theirs"}):
        expect("the verdict", guest.ask(headers=headers).verdict, "foreign_credential")
    _withheld(stage, guest, 0)


@check
def replaced_credential(stage: Stage) -> None:
    """A secret that sets a header replaces every one of the guest's own."""
    twice = request().replace("\r\n", "\r\nAuthorization: Bearer theirs\r\n", 2)
    _holder(stage, header="Authorization: Bearer {}").dial().ask(twice)
    control(_VALUE in repr(stage.log.requests), "the request carries the value")
    require("theirs" not in repr(stage.log.requests), "the guest's credential reached the origin")


@check
def no_tunnel_around(stage: Stage) -> None:
    """An uninspected rule does not take a secret's host out of inspection."""
    guest = _holder(stage, allow=(f"tcp://{API}:443",))
    expect("the verdict", guest.ask(headers={"Authorization": "Bearer theirs"}).verdict, "foreign_credential")


@check
def unsafe_value(stage: Stage) -> None:
    """A secret whose value would break a request in two is not accepted."""
    for value in ("a\r\nX-Other: b", "a\0b"):
        try:
            stage.secret("unsafe", value, API)
        except InvalidRequest:
            continue
        raise Failed(f"the value {value!r} was accepted")


@check
def header_compression(stage: Stage) -> None:
    """A secret stays out of HTTP/2's table of headers, where sizes could give it away."""
    line = _holder(stage, f"{API}:{HTTP2_PORT}", header="X-Key: {}").dial(API, HTTP2_PORT, protocol="h2")
    line.open_streams({}).stream_verdict()
    control([seen.all("x-key") for seen in stage.log.requests] == [[_VALUE]], "the origin is sent the value")
    require("x-key" in stage.log.requests[0].all("never-indexed"), "the header may be indexed")


@check
def removed_secret(stage: Stage) -> None:
    """A secret that is removed is no longer sent, even on a connection that has used it."""
    line = _holder(stage, allow=(API,)).dial()
    line.ask(request(headers=_BEARER))
    control(_VALUE in repr(stage.log.requests.pop()), "the first request carries the value")
    Secret.delete(_NAME, url=stage.server.url, token=stage.server.token)
    line.ask(request(headers=_BEARER))
    require(_VALUE not in repr(stage.log.requests), "the value was sent again")
