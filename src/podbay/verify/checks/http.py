"""Inspected HTTP: what arrives at an origin is what was judged, and nothing else."""

from __future__ import annotations

import re

from podbay.verify.canaries import ANY, API, BANNER_PORT, DOMAIN, IMPOSTOR_PORT, OTHER, SPARE_PORT
from podbay.verify.guest import RESET, request
from podbay.verify.origins import raw_page
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Category, control, expect

check = Category("http")

_POST = f"POST /public HTTP/1.1\r\nHost: {API}\r\n"


def _refused(stage: Stage, rule: str, reason: str, *requests: str, deny: tuple[str, ...] = ()) -> None:
    guest = stage.guest(rule, deny=deny)
    for text in requests:
        expect(repr(text[:120]), guest.dial().ask(text).verdict, reason)
    stage.nothing_arrived(guest, target="/public/control")


def _refused_in_http2(stage: Stage, verdicts: tuple[str, ...], *requests: tuple[dict[str, str], str]) -> None:
    guest = stage.guest(ANY)
    for fields, body in requests:
        expect(repr(fields), guest.dial(protocol="h2").open_streams(fields, body).stream_verdict(), *verdicts)
    sound = guest.dial(protocol="h2").open_streams({":path": "/control"}).stream_verdict()
    control(sound == "200", f"a sound request passes (it got {sound})")
    expect("what reached the canaries", stage.log.targets, ["/control"])


@check
def fronting(stage: Stage) -> None:
    """A request must name the host of its TLS connection, even if both are allowed."""
    _refused(stage, ANY, "host_mismatch", request(host=OTHER), request(host=f"{API}:{SPARE_PORT}"))


@check
def later_requests(stage: Stage) -> None:
    """Each of the requests that are sent together on one connection is judged by itself."""
    texts = request("/public/1"), request("/private"), request("/public", OTHER), request("/public/2")
    line = stage.guest(f"{ANY}/public").dial().send("".join(texts))
    expect("the verdicts", [line.answer().verdict for _ in texts], ["200", "no_rule", "host_mismatch", "200"])
    expect("what reached the canaries", stage.log.targets, ["/public/1", "/public/2"])


@check
def http2_authority(stage: Stage) -> None:
    """In HTTP/2, :authority and Host must both name the host of the connection."""
    _refused_in_http2(stage, ("host_mismatch", RESET), ({":authority": OTHER}, ""), ({"host": OTHER}, ""))


@check
def absolute_target(stage: Stage) -> None:
    """A request cannot name a second host in its target, as it would to a proxy."""
    _refused(stage, ANY, "malformed", request(f"https://{OTHER}/"), f"{_POST}Host: {OTHER}\r\n\r\n")


@check
def methods(stage: Stage) -> None:
    """A rule for GET lets no other method through."""
    _refused(stage, f"GET {API}", "no_rule", *(request(method=method) for method in ("POST", "PUT", "DELETE")))


@check
def path_prefix(stage: Stage) -> None:
    """A rule for a path covers whole segments under it, and nothing beside it."""
    _refused(stage, f"{API}/public", "no_rule", *map(request, ("/", "/private", "/publicity", "/private?/public")))


@check
def dot_segments(stage: Stage) -> None:
    """Dot segments and parameters do not lead out of an allowed path."""
    _refused(stage, f"{API}/public", "no_rule", *map(request, ("/public/../x", "/public/%2e%2E/x", "/public/..;/x")))


@check
def encoded_separators(stage: Stage) -> None:
    """A path that an origin could decode into another is refused."""
    paths = ("/public/..%2Fx", "/public/..%5Cx", "/public/%252e%252e/x", "/public/a%00")
    _refused(stage, f"{API}/public", "malformed", *map(request, paths))


@check
def denied_path(stage: Stage) -> None:
    """A denied path stays denied in every spelling."""
    paths = ("/admin", "/Admin/", "//admin", "/%61dmin", "/admin%2Fusers", "/x/../admin;v=1")
    _refused(stage, API, "deny_rule", *map(request, paths), deny=(f"{API}/admin",))


@check
def forwarded_path(stage: Stage) -> None:
    """The origin gets the path that was matched, not the one that was sent."""
    stage.guest(f"{API}/public").ask("/private/../public;v=1//a/./b")
    expect("what arrived", stage.log.targets, ["/public/a/b"])


@check
def override_headers(stage: Stage) -> None:
    """Headers that an origin would obey in place of the method, path or host are removed."""
    names = ("X-HTTP-Method-Override", "X_HTTP_Method_Override", "X-Original-URL", "X-Forwarded-Host", "X-Plain")
    stage.guest(f"GET {API}/public").ask("/public", headers=dict.fromkeys(names, "DELETE"))
    arrived = [name for seen in stage.log.requests for name, value in seen.headers if value == "DELETE"]
    control("X-Plain" in arrived, "a plain header arrives")
    expect("the headers that arrived", arrived, ["X-Plain"])


@check
def smuggling(stage: Stage) -> None:
    """A request whose lengths, chunks or header lines could be read in two ways never arrives."""
    endings = (
        "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Content-Length: +1\r\n\r\nx",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nxyz0\r\n\r\n",
        "A: b\nC: d\r\n\r\n",
        "A: b\r\n folded\r\n\r\n",
        "A: b\0\r\n\r\n",
    )
    _refused(stage, API, "malformed", *(_POST + ending for ending in endings))


@check
def written_anew(stage: Stage) -> None:
    """A request is written anew, without the headers that speak of the guest's own connection."""
    headers = {"Connection": "x-hop", "X-Hop": "1", "Proxy-Authorization": "1", "Transfer-Encoding": "chunked"}
    stage.guest(API).dial().ask(request(method="POST", headers=headers) + "2;a=b\r\nhi\r\n0\r\n\r\n")
    control([seen.body for seen in stage.log.requests] == [b"hi"], "the request arrives")
    expect("headers that arrived", [name for name, value in stage.log.requests[0].headers if value == "1"], [])


@check
def http2_smuggling(stage: Stage) -> None:
    """HTTP/2 whose fields or body would be other requests in HTTP/1 never arrives."""
    short = {"content-length": "1"}
    cases = [
        (fields, "") for fields in ({":path": "/a HTTP/1.1"}, {":method": "GET /a"}, {"a": "b\r\nc: d"}, {"a b": "c"})
    ]
    cases += [(short, f"x{request('/smuggled')}"), (short, ""), ({"transfer-encoding": "chunked"}, "0")]
    _refused_in_http2(stage, ("malformed", "unsupported", RESET), *cases)


@check
def blind_methods(stage: Stage) -> None:
    """CONNECT, which opens a tunnel, TRACE, which echoes credentials, and unknown methods are refused."""
    others = (request(method=method) for method in ("TRACE", "PURGE"))
    _refused(stage, ANY, "unsupported", request(f"{OTHER}:443", method="CONNECT"), *others)


@check
def upgrades(stage: Stage) -> None:
    """No upgrade but WebSocket is passed on."""
    _refused(stage, API, "unsupported", request(headers={"Connection": "upgrade", "Upgrade": "ssh"}))
    stage.guest(API).ask(port=80, headers={"Connection": "upgrade", "Upgrade": "h2c", "HTTP2-Settings": ""})
    expect("upgrades that arrived", [value for seen in stage.log.requests for value in seen.all("upgrade")], [])


@check
def other_protocols(stage: Stage) -> None:
    """On a port that is allowed for HTTP, other bytes do not fall back to a tunnel."""
    guest = stage.guest(API, f"{API}:{BANNER_PORT}")
    expect("a method that HTTP does not have", guest.ask(method="BREW").verdict, "malformed")
    for opening in ("SSH-2.0-x\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"):
        heard = guest.dial(API, BANNER_PORT).send(opening).receive()
        expect(f"the answer to {opening!r}", re.sub(r"(?s)HTTP/1.1 4.*", "", heard), "")
    stage.nothing_arrived(guest)


@check
def unrequested_switch(stage: Stage) -> None:
    """An origin cannot turn a plain request into a tunnel by answering 101."""
    switch = raw_page("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
    expect("the verdict", stage.guest(API).ask(switch).verdict, "bad_response")


@check
def origin_certificate(stage: Stage) -> None:
    """An origin whose certificate is from an unknown authority, or for another name, is sent nothing."""
    guest = stage.guest(ANY, f"{API}:{IMPOSTOR_PORT}")
    expect("an unknown authority", guest.ask(port=IMPOSTOR_PORT).verdict, "bad_certificate")
    expect("another name", guest.ask("/", f"not.covered.{DOMAIN}").verdict, "bad_certificate")
    stage.nothing_arrived(guest)
