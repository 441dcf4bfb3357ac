"""On every route, another tenant's thing gets the very answer that a thing which does not exist gets."""

import json
import re
from contextlib import contextmanager

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from podbay.api.scopes import Scope, needed
from tests.teams.conftest import Member
from tests.teams.routes import every_route, every_socket

# The parameters that name something of a tenant's, and those that do not. A new one has to be put in one or the other.
OWNED = {"sandbox", "process", "snapshot", "operation", "name", "secret", "template", "volume", "build"}
PLAIN = {"port": "80", "context": "x", "watcher": "x", "paged": "/v2", "hash": "0" * 64}
# These make a thing of the caller's own under that name, which a test below looks at.
MAKING = {("GET", "/templates/{template}/files/{hash}"), ("PUT", "/v1/secrets/{name}"), ("PUT", "/v1/rule-sets/{name}")}
# What a route's body and query have to hold for the request to get as far as the look-up.
BODIES = {
    r"/commands$": {"command": "true"},
    r":rollback$": {"ago": "1s"},
    r":tag$": {"tags": ["moved"]},
    r":input$": {},
    r"/files:(read|stat|list|mkdir|remove)$": {"path": "/etc"},
    r"/files:write$": {"path": "/a", "data_base64": ""},
    r"/files:write_batch$": {"entries": [{"path": "/a", "data_base64": ""}]},
    r"/files:rename$": {"old_path": "/etc", "new_path": "/a"},
    r"/files:symlink$": {"path": "/a", "target": "/b"},
    r"/code$": {"code": "1"},
    r"/(network|contexts)$": {},
    r"^/v1/volumes/[^/]+$": {"size_mib": 7},
    r":signal$": {"signal": 9},
    r":resize$": {"cols": 1, "rows": 1},
    r"/ports/": {"public": True},
    r"/deadline$": {"after": "1s"},
    r"/timeout$": {"timeout": 1},
    r"/paused-retention$": {"pausedRetentionSeconds": None},
    r"^/secrets/": {"value": "changed"},
}


@pytest.fixture(scope="module")
def owner(team):
    return Member(team, "owner")


@pytest.fixture(scope="module")
def stranger(team):
    return Member(team, "stranger")


@pytest.fixture(scope="module")
def things(owner):
    """For each parameter, every way in which the owner's things can be named."""
    ask = lambda *request, **body: owner.http.request(*request, json=body).raise_for_status().json()  # noqa: E731
    ask("PUT", "/v1/secrets/theirs", value="private-value", hosts=["example.com"])
    ask("PUT", "/v1/rule-sets/theirs", rules=["private.example.com"])
    value = ask("POST", "/secrets", name="theirs", value="private-value")
    volume = ask("POST", "/v1/volumes", name="theirs")
    made = ask("POST", "/v1/sandboxes", template="base", name="theirs", secrets=["theirs"], metadata={"a": "theirs"})
    build = ask("POST", "/v1/builds", name="theirs-built", dockerfile="FROM scratch", prepare=False)["id"]
    assert '"ready"' in owner.http.get(f"/v1/builds/{build}/events").text
    with owner.connect(made["sandbox_id"]) as box:
        snapshot = box.snapshot("theirs")
        yield {
            "box": box,
            "sandbox": [box.id, box.id[:12], box.id[4:], "theirs"],
            "process": [box.start("sleep 10000").id],
            "snapshot": [snapshot.id, "theirs"],
            "operation": [made["operation_id"]],
            "name": ["theirs", snapshot.id],
            "secret": [value["secretID"], "theirs"],
            "volume": [volume["id"], "theirs"],
            "template": ["theirs", "theirs-built"],
            "build": [build],
        }


def absent(name):
    """The same shape of name, for something that nobody has."""
    return name.replace("theirs", "nobody") if "theirs" in name else name[:-6] + "0" * 6


def answer(member, method, path, *names, **options):
    with member.http.stream(method, path, **options) as reply:
        text = reply.read().decode() if "event-stream" not in reply.headers.get("content-type", "") else "a stream"
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, "NAME")
    return reply.status_code, re.sub(r"req_\w+|expires=\d+&signature=\w+", "", text)


@contextmanager
def undisturbed(owner, things):
    def survey():
        paths = ["sandboxes", "snapshots", "secrets", "rule-sets", "templates", "volumes", "sandboxes/theirs/processes"]
        paths += [f"sandboxes/theirs/{part}" for part in ("network", "deadline", "ports/80")]
        found = [
            owner.http.get(path).raise_for_status().text for path in ("/secrets", *(f"/v1/{each}" for each in paths))
        ]
        return re.sub(r'"(token|expires_at)": "[^"]*"', "", "".join(found))

    before = survey()
    yield
    assert survey() == before


def test_every_route_that_names_a_thing_finds_none_of_another_tenants(owner, stranger, things):
    tried = 0
    with undisturbed(owner, things):
        for route in every_route():
            if route.is_open or route[:2] in MAKING or needed(route.method, route.path) == Scope.ADMIN:
                continue
            assert {*route.parameters} <= OWNED | PLAIN.keys(), f"say what the parameters of {route} stand for"
            if not (owned := [each for each in route.parameters if each in OWNED]):
                continue
            body = next((body for pattern, body in BODIES.items() if re.search(pattern, route.path)), None)
            query = {"snapshot": "theirs"} if route.path.endswith("/diff") else {"path": "/etc/hostname"}
            options = {"params": query, "json": body}
            for name in things[owned[0]]:
                theirs, nobodys = (
                    answer(
                        stranger,
                        route.method,
                        route.fill(lambda key: each if key == owned[0] else PLAIN.get(key) or things[key][0]),  # noqa: B023
                        each.removeprefix("sbx_"),
                        **options,
                    )
                    for each in (name, absent(name))
                )
                assert theirs == nobodys, route
                assert theirs[0] == 404, (route, theirs)
                tried += 1
    assert tried > 200


def test_no_listing_shows_another_tenants_things(stranger, things):
    names = [name for kind in OWNED for name in things.get(kind, ())]
    for route in every_route():
        if route.method == "GET" and not route.parameters:
            _, text = answer(stranger, "GET", route.path)
            assert not any(name in text for name in names), route
    assert stranger.http.get("/v1/status").json()["running"] == 0


def test_no_body_or_query_reaches_another_tenants_things(owner, stranger, things):
    snapshot = things["snapshot"][0]
    transform = {"example.com": [{"transform": {"headers": {"A": "${e2b.secrets.theirs}"}}}]}
    with undisturbed(owner, things), stranger.create(name="own") as own:
        for name, method, path, body in [
            *((each, "POST", "/v1/sandboxes", {"template": each}) for each in things["snapshot"]),
            *((each, "POST", "/sandboxes", {"templateID": each}) for each in things["snapshot"]),
            ("theirs", "POST", "/v1/sandboxes", {"template": "base", "secrets": ["theirs"]}),
            ("theirs", "PUT", "/v1/sandboxes/own/network", {"secrets": ["theirs"]}),
            ("theirs", "PUT", "/v1/sandboxes/own/network", {"allow": ["@theirs"]}),
            ("theirs", "PUT", f"/sandboxes/{own.id}/network", {"rules": transform}),
            (
                "theirs",
                "POST",
                "/v1/sandboxes",
                {"template": "base", "volume_mounts": [{"volume": "theirs", "path": "/v"}]},
            ),
            (
                "theirs",
                "POST",
                "/sandboxes",
                {"templateID": "base", "volumeMounts": [{"name": "theirs", "path": "/v"}]},
            ),
            (snapshot, "POST", "/v1/sandboxes/own:rollback", {"snapshot": snapshot}),
            (snapshot, "POST", "/v1/sandboxes/own:fork", {"snapshot": snapshot}),
            (snapshot, "GET", f"/v1/sandboxes/own/diff?snapshot={snapshot}", None),
            (things["process"][0], "POST", f"/v1/sandboxes/own/processes/{things['process'][0]}:kill", None),
        ]:
            theirs, nobodys = (
                answer(
                    stranger,
                    method,
                    path.replace(name, each),
                    each,
                    json=json.loads(json.dumps(body).replace(name, each)),
                )
                for each in (name, absent(name))
            )
            assert theirs == nobodys and theirs[0] in (400, 404), (path, body)


def test_names_and_idempotency_keys_are_each_tenants_own(owner, stranger, things):
    body, headers = {"template": "base", "name": "shared-name"}, {"Idempotency-Key": "same"}
    ids = {
        each.http.post("/v1/sandboxes", json=body, headers=headers).json()["sandbox_id"] for each in (owner, stranger)
    }
    assert len(ids) == 2
    with owner.connect("shared-name"), stranger.connect("shared-name") as box:
        box.delete_snapshot(box.snapshot("theirs"))
    stranger.http.put("/v1/secrets/theirs", json={"value": "other", "hosts": ["a.example.com"]}).raise_for_status()
    stranger.http.delete("/v1/secrets/theirs").raise_for_status()
    stranger.http.put("/v1/rule-sets/theirs", json={"rules": []}).raise_for_status()
    stranger.http.delete("/v1/rule-sets/theirs").raise_for_status()
    assert owner.http.get("/v1/rule-sets").json() == {"theirs": ["private.example.com"]}
    assert things["box"].info().network["secrets"] == ["theirs"]


def test_no_socket_port_or_agent_opens_to_another_tenants_key_or_tokens(stranger, things):
    box, bearer = things["box"], {"Authorization": f"Bearer {stranger.token}"}
    with stranger.create() as own:
        handle = stranger.http.post(f"/sandboxes/{own.id}/connect", json={}).json()
        attach = stranger.http.get(f"/v1/sandboxes/{own.id}/processes/{own.start('cat').id}").json()["attach"]
    for route in every_socket():
        names = {"sandbox": box.id, "port": "80", "session": things["process"][0]}
        address = re.sub("^http", "ws", stranger.url) + route.fill(names.get)
        if route.is_open:
            with connect(
                address, additional_headers={"Authorization": f"Bearer {attach['token']}"}, proxy=None
            ) as socket:
                assert json.loads(socket.recv())["code"] == "unauthorized"
        else:
            with pytest.raises(InvalidStatus, match="404"):
                connect(address, additional_headers=bearer, proxy=None)
    token = stranger.http.post("/volumes", json={"name": "own"}).json()["token"]
    for each in (token, stranger.token):
        path, headers = f"/volumecontent/{things['volume'][0]}/dir?path=/", {"Authorization": f"Bearer {each}"}
        assert stranger.http.get(path, headers=headers).status_code == 401
    tokens = {"X-Access-Token": handle["envdAccessToken"], "Podbay-Traffic-Token": handle["trafficAccessToken"]}
    for port, status in ((80, 403), (49983, 401), (49999, 401)):
        headers = {"Podbay-Sandbox": box.id, "Podbay-Port": str(port), **tokens}
        assert stranger.http.get("/envs", headers=headers).status_code == status
