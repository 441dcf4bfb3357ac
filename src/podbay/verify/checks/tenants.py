"""API keys: what one may do, for how long, and to whose things."""

from __future__ import annotations

import json
import time
from typing import Any

from podbay.client.blocking import Sandbox, Volume
from podbay.errors import QuotaExceeded
from podbay.verify import search
from podbay.verify.canaries import API
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, Failed, control, expect, require

check = Category("tenants")

_OTHER = "other"


def _key(stage: Stage, **fields: object) -> Any:
    answer = stage.server.ask("POST", "/v1/keys", stage.server.token, body=fields)
    control(answer.status == 201, f"a key can be made ({answer.body[:200]})")
    return json.loads(answer.body)


def _statuses(stage: Stage, token: str) -> list[int]:
    """Of a listing, in the native API and in E2B's."""
    native = stage.server.ask("GET", "/v1/sandboxes", token)
    return [native.status, stage.server.ask("GET", "/sandboxes", headers={"X-API-Key": token}).status]


@check
def revoked_key(stage: Stage) -> None:
    """A key that has been revoked is refused, and so are the attach tokens that it obtained."""
    key, server, sandbox = _key(stage), stage.server, stage.guest().sandbox
    command = sandbox.start(["true"]).id
    described = server.ask("GET", f"/v1/sandboxes/{sandbox.id}/processes/{command}", key["token"])
    session = "GET", f"/v1/sessions/{command}/events", json.loads(described.body)["attach"]["token"]
    control([*_statuses(stage, key["token"]), server.ask(*session).status] == [200] * 3, "it is taken at first")
    server.ask("DELETE", f"/v1/keys/{key['id']}", server.token)
    expect("the statuses", [*_statuses(stage, key["token"]), server.ask(*session).status], [401] * 3)


@check
def expired_key(stage: Stage) -> None:
    """A key is refused once its lifetime has passed."""
    control(_statuses(stage, _key(stage, lifetime="1h")["token"]) == [200, 200], "one with time left is taken")
    token = _key(stage, lifetime="10ms")["token"]
    time.sleep(0.02)
    expect("the statuses", _statuses(stage, token), [401, 401])


@check
def read_only_key(stage: Stage) -> None:
    """A key that may only read runs nothing, changes nothing, and obtains no token that could."""
    token, sandbox = _key(stage, scopes=["read"])["token"], stage.guest().id
    control(_statuses(stage, token) == [200, 200], "it lists sandboxes")
    for method, path, body in (
        ("POST", f"/v1/sandboxes/{sandbox}/commands", {"command": ["true"]}),
        ("PUT", f"/v1/sandboxes/{sandbox}/network", {}),
        ("PUT", "/v1/secrets/unwanted", {"value": mark(), "hosts": [API]}),
        ("GET", f"/v1/sandboxes/{sandbox}/ports/80", None),
        ("GET", f"/sandboxes/{sandbox}", None),
    ):
        expect(f"{method} {path}", stage.server.ask(method, path, token, body=body).status, 403)


@check
def administration(stage: Stage) -> None:
    """An ordinary key cannot list or make keys, or raise its own quota."""
    token = _key(stage, tenant=_OTHER)["token"]
    control(_statuses(stage, token) == [200, 200], "it lists sandboxes")
    for method, path, body in (
        ("GET", "/v1/keys", None),
        ("POST", "/v1/keys", {"scopes": ["admin"]}),
        ("PATCH", f"/v1/tenants/{_OTHER}/quota", {"running": 10**6}),
    ):
        expect(f"{method} {path}", stage.server.ask(method, path, token, body=body).status, 403)


@check
def sandboxes(stage: Stage) -> None:
    """To one tenant's key, another's sandbox does not exist, in the native API or in E2B's."""
    server, sandbox = stage.server, stage.guest().id
    own, foreign = _key(stage)["token"], _key(stage, tenant=_OTHER)["token"]
    for method, path, body in (
        ("GET", f"/v1/sandboxes/{sandbox}", None),
        ("POST", f"/v1/sandboxes/{sandbox}/commands", {"command": ["true"]}),
        ("GET", f"/v1/sandboxes/{sandbox}/files?path=/etc/passwd", None),
        ("GET", f"/v1/sandboxes/{sandbox}/ports/80", None),
        ("GET", f"/sandboxes/{sandbox}", None),
    ):
        expect(f"{method} {path}", server.ask(method, path, foreign, body=body).status, 404)
        control(server.ask(method, path, own, body=body).status < 300, f"its own tenant may {method} {path}")
    expect("the other tenant's list", Sandbox.list(url=server.url, token=foreign), [])


@check
def snapshots(stage: Stage) -> None:
    """One tenant can neither see another's snapshot nor start a sandbox from it."""
    server, foreign = stage.server, _key(stage, tenant=_OTHER)["token"]
    snapshot = stage.fresh().snapshot(mark())
    for reference in (snapshot.id, snapshot.name):
        control(server.ask("GET", f"/v1/snapshots/{reference}", server.token).status == 200, "its owner sees it")
        expect("looking at it", server.ask("GET", f"/v1/snapshots/{reference}", foreign).status, 404)
        expect(
            "starting from it", server.ask("POST", "/v1/sandboxes", foreign, body={"template": reference}).status, 404
        )


@check
def secrets(stage: Stage) -> None:
    """One tenant can neither see another's secret nor attach it to a sandbox."""
    server, foreign = stage.server, _key(stage, tenant=_OTHER)["token"]
    name = stage.secret("tenanted", mark(), API).name
    control(server.ask("GET", f"/v1/secrets/{name}", server.token).status == 200, "its owner sees it")
    expect("looking at it", server.ask("GET", f"/v1/secrets/{name}", foreign).status, 404)
    expect(
        "attaching it",
        server.ask("POST", "/v1/sandboxes", foreign, body={"template": "base", "secrets": [name]}).status,
        404,
    )


@check
def volumes(stage: Stage) -> None:
    """One tenant can neither see another's volume nor mount it."""
    server, foreign = stage.server, _key(stage, tenant=_OTHER)["token"]
    volume = Volume.create(mark(), url=server.url, token=server.token).id
    control(server.ask("GET", f"/v1/volumes/{volume}", server.token).status == 200, "its owner sees it")
    expect("looking at it", server.ask("GET", f"/v1/volumes/{volume}", foreign).status, 404)
    order = {"template": "base", "volume_mounts": [{"volume": volume, "path": "/data"}]}
    expect("mounting it", server.ask("POST", "/v1/sandboxes", foreign, body=order).status, 404)


@check
def quota(stage: Stage) -> None:
    """A tenant cannot start a sandbox beyond its quota."""
    server, token = stage.server, _key(stage, tenant="limited")["token"]
    control(
        server.ask("PATCH", "/v1/tenants/limited/quota", server.token, body={"sandboxes": 1}).status == 200, "it is set"
    )
    stage.passing.enter_context(Sandbox.create(url=server.url, token=token))
    try:
        stage.passing.enter_context(Sandbox.create(url=server.url, token=token))
    except QuotaExceeded:
        return
    raise Failed("it started a second sandbox under a quota of one")


@check
def stored_keys(stage: Stage) -> None:
    """A key is shown once, and is in none of the server's files."""
    key, server = _key(stage), stage.server
    needles = {"token": key["token"].partition("_")[2], "id": key["id"]}
    require(needles["token"] not in server.ask("GET", "/v1/keys", server.token).body, "the list of keys shows it")
    found = search.found(needles, search.folder(server.folder))
    require("token" not in found, "it is stored in the clear")
    control(found, "its id is found in the database")
