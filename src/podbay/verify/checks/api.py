"""The control API: who reaches it, and what each of its tokens opens."""

from __future__ import annotations

import json
import re
from concurrent.futures import ThreadPoolExecutor

from podbay.linux import GATEWAY_ADDRESS
from podbay.verify import probe
from podbay.verify.answers import Answer
from podbay.verify.canaries import ANY, LOOPBACK, MAPPED, PINNED_LOOPBACK
from podbay.verify.enclosure import HOST
from podbay.verify.guest import Guest
from podbay.verify.server import PORT
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("api")

_ENVD_PORT = 49983


@check
def from_a_guest(stage: Stage) -> None:
    """No rule lets a guest reach the API."""
    guest = stage.guest(f"{ANY}:*", "0.0.0.0/0:*", network="public")
    for host, at in ((LOOPBACK, ""), (MAPPED, ""), ("127.0.0.1", HOST), (GATEWAY_ADDRESS, "")):
        expect(f"a request to {host}", guest.ask("/healthz", host, PORT, at=at).verdict, "closed_address")
    control(guest.ask("/healthz", PINNED_LOOPBACK, PORT).status == 200, "a name that is pinned to it does")


@check
def loopback_is_not_trusted(stage: Stage) -> None:
    """A guest that the operator lets reach the host's loopback still needs a token."""
    guest = stage.guest(f"{PINNED_LOOPBACK}:{PORT}")
    expect("its request", guest.ask("/v1/sandboxes", PINNED_LOOPBACK, PORT).verdict, "401")


@check
def every_route(stage: Stage) -> None:
    """Every route in the API's own description refuses a request with no token."""
    server = stage.server
    routes = [
        (method.upper(), re.sub(r"\{[^}]*\}", "1", path))
        for path, operations in server.get("/openapi.json")["paths"].items()
        for method, operation in operations.items()
        if operation.get("security") != []
    ]
    control(("GET", "/v1/sandboxes") in routes, "the routes are listed")
    expect("routes that answer", [route for route in routes if server.ask(*route).status != 401], [])


@check
def wrong_token(stage: Stage) -> None:
    """A token that is nearly right is refused."""
    server = stage.server
    control(server.ask("GET", "/v1/sandboxes", server.token).status == 200, "the right one is taken")
    for token in (server.token[:-1], f"{server.token}0", server.token.upper(), " "):
        expect("the status", server.ask("GET", "/v1/sandboxes", token).status, 401)


@check
def e2b_key(stage: Stage) -> None:
    """E2B's control routes refuse a request with no key, or a wrong one."""
    server = stage.server
    control(server.ask("GET", "/sandboxes", headers={"X-API-Key": server.token}).status == 200, "the key is taken")
    for headers in ({}, {"X-API-Key": f"e2b_{'0' * 40}"}):
        expect("the status", server.ask("GET", "/sandboxes", headers=headers).status, 401)


@check
def e2b_access_token(stage: Stage) -> None:
    """E2B's routes into a sandbox take that sandbox's access token and no other's."""
    server, sandboxes = stage.server, (stage.guest().id, stage.neighbour().id)
    own, other = (server.get(f"/sandboxes/{each}")["envdAccessToken"] for each in sandboxes)

    def status(token: str) -> int:
        headers = {"E2b-Sandbox-Id": sandboxes[0], "E2b-Sandbox-Port": str(_ENVD_PORT), "X-Access-Token": token}
        return server.ask("GET", "/files?path=/etc/passwd&username=root", headers=headers).status

    control(status(own) == 200, "its own token is taken")
    expect("the statuses", [status(""), status(other)], [401, 401])


@check
def session_token(stage: Stage) -> None:
    """A command's attach token opens that command alone, and cannot be made to last longer."""
    server, sandbox = stage.server, stage.guest().sandbox
    own, other = (sandbox.start(["true"]).id for _ in range(2))
    token = server.get(f"/v1/sandboxes/{sandbox.id}/processes/{own}")["attach"]["token"]
    control(server.ask("GET", f"/v1/sessions/{own}/events", token).status == 200, "it opens its own command")
    expect("another command", server.ask("GET", f"/v1/sessions/{other}/events", token).status, 401)
    expect("the sandbox", server.ask("GET", f"/v1/sandboxes/{sandbox.id}", token).status, 401)
    expect("a later expiry", server.ask("GET", f"/v1/sessions/{own}/events", token.replace("_", "_9", 1)).status, 401)


def _visit(stage: Stage, guest: Guest, port: int, headers: str = "", token: str = "") -> tuple[str, Answer]:
    """What a server in the guest receives, and what its visitor does. `headers` are those of the guest's reply."""
    listener = guest.listen(port)
    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(stage.server.ask, "GET", "/", token, guest.sandbox.ports.get(port).headers)
        received = guest.call(probe.serve, listener, f"HTTP/1.1 200 OK\r\n{headers}Content-Length: 0\r\n\r\n")
    control(answer.result().status == 200, "a visitor with the port's token is let in")
    return received, answer.result()


@check
def private_port(stage: Stage) -> None:
    """A port in a sandbox is closed to a visitor with no traffic token, or with another sandbox's."""
    guest = stage.guest()
    _visit(stage, guest, 7002)
    guest.call(probe.close_sockets)
    address = {"Podbay-Sandbox": guest.id, "Podbay-Port": "7002"}
    for headers in (address, stage.neighbour().sandbox.ports.get(7002).headers | address):
        expect("the status", stage.server.ask("GET", "/", headers=headers).status, 403)


@check
def tokens_stay_outside(stage: Stage) -> None:
    """A server in a guest is not shown the API's token or the traffic token that its visitor sent."""
    guest = stage.guest()
    received, _ = _visit(stage, guest, 7003, token=stage.server.token)
    control(received.startswith("GET / "), "the request arrives")
    require(stage.server.token not in received, "it got the API's token")
    require(guest.sandbox.ports.get(7003).headers["Podbay-Traffic-Token"] not in received, "it got the traffic token")


@check
def guest_pages(stage: Stage) -> None:
    """A guest's page on the API's own origin can set no cookie and run no script."""
    _, answer = _visit(stage, stage.guest(), 7004, "Set-Cookie: a=b\r\nAccess-Control-Allow-Origin: *\r\n")
    expect("passed on", sorted({"set-cookie", "access-control-allow-origin"} & answer.headers.keys()), [])
    require("sandbox" in answer.headers.get("content-security-policy", ""), "nothing keeps a browser from running it")


@check
def other_sites(stage: Stage) -> None:
    """A page on another site can neither call the API, nor post a form to it, nor frame the dashboard."""
    server, asking = stage.server, {"Origin": "https://site.test", "Access-Control-Request-Method": "POST"}
    allowed = server.ask("OPTIONS", "/v1/sandboxes", headers=asking).headers.get("access-control-allow-origin")
    expect("the origin that is allowed", allowed, None)
    policy = server.ask("GET", "/dashboard/").headers.get("content-security-policy", "")
    require("frame-ancestors 'none'" in policy, "the dashboard can be framed")
    path = f"/v1/sandboxes/{stage.guest().id}/network"
    expect("a form's status", server.ask("PUT", path, server.token, {"Content-Type": "text/plain"}, "{}").status, 415)


@check
def dashboard_link(stage: Stage) -> None:
    """A link that signs in to the dashboard takes a key to make, and works once."""
    server = stage.server
    expect("making one with no key", server.ask("POST", "/dashboard/tickets").status, 401)
    ticket = json.loads(server.ask("POST", "/dashboard/tickets", server.token).body)["ticket"]
    expect("using it as a key", server.ask("GET", "/v1/sandboxes", ticket).status, 401)
    control(server.ask("POST", "/dashboard/tickets:redeem", ticket).status == 200, "it works once")
    expect("using it again", server.ask("POST", "/dashboard/tickets:redeem", ticket).status, 401)


@check
def gateway_settings(stage: Stage) -> None:
    """A caller cannot give its sandbox a proxy, a pinned name, a private range or an authority to trust."""
    server, path = stage.server, f"/v1/sandboxes/{stage.guest().id}/network"
    control(server.ask("PUT", path, server.token, body={"allow": []}).status == 200, "rules are taken")
    for field in ("https_proxy", "hosts", "private_networks", "ca_files"):
        expect(f"setting {field}", server.ask("PUT", path, server.token, body={field: []}).status, 422)


@check
def large_body(stage: Stage) -> None:
    """A request that announces a huge JSON body is refused before that is read."""
    headers = {"Content-Type": "application/json", "Content-Length": str(2**32)}
    expect("the status", stage.server.ask("PUT", f"/v1/secrets/{mark()}", stage.server.token, headers).status, 413)
