import json
import re
import sqlite3

import httpx
import pytest
from websockets.sync.client import connect

from podbay import Forbidden, PodbayError, Unauthorized
from podbay.api.scopes import Scope, needed
from tests.rig import until
from tests.teams.conftest import Member
from tests.teams.routes import every_route


def test_a_key_is_made_used_listed_and_revoked_from_the_command_line(team):
    token = team.cli("key", "create", "for ci", "--tenant", "acme", "--scope", "Read, write").stdout.decode().strip()
    ask = lambda: httpx.get(f"{team.url}/v1/me", headers={"Authorization": f"Bearer {token}"})  # noqa: E731
    team.restart()
    key = ask().json()["key"]
    assert (key["tenant"], key["name"], key["scopes"]) == ("acme", "for ci", ["read", "write"])
    listing = team.cli("key", "ls", "--json").stdout.decode()
    assert key in json.loads(listing)
    with sqlite3.connect(team.path / "podbay.db") as database:
        assert token[3:] not in "".join([*database.iterdump(), listing, team.log])

    assert team.cli("key", "revoke", key["id"]).returncode == 0
    assert ask().json()["message"] == "this key has been revoked"
    team.restart()
    assert ask().status_code == 401
    assert b"there is no key" in team.cli("key", "revoke", "operator").stderr


def test_a_key_expires(team):
    member = Member(team, "acme", lifetime="0.2s")
    until(lambda: member.http.get("/v1/me").json().get("message") == "this key has expired")


def test_every_route_refuses_a_request_with_no_key_and_a_key_without_its_scope(team):
    members = {scope: Member(team, "acme", scopes=[scope]) for scope in Scope if scope != Scope.ADMIN}
    for route in every_route():
        path = route.fill(lambda name: "x")
        if not route.is_open:
            assert httpx.request(route.method, team.url + path).status_code == 401, route
            wanted = needed(route.method, path)
            for scope, member in members.items():
                if wanted != scope and (wanted, scope) != (Scope.READ, Scope.WRITE):
                    assert member.http.request(route.method, path).status_code == 403, (route, scope)


def test_only_reading_needs_no_more_than_the_scope_read():
    for route in every_route():
        if needed(route.method, route.fill(lambda name: "x")) == Scope.READ:
            assert route.method == "GET" or route.path.endswith(("files:list", "files:stat", "files:read"))


def test_a_key_that_only_reads_is_given_no_token_that_does_more(team):
    writer, reader = Member(team, "acme"), Member(team, "acme", scopes=["read"])
    with writer.create() as box:
        process = box.start("echo shown; cat")
        assert next(iter(reader.connect(box.id).process(process.id))).data == b"shown\n"
        with pytest.raises(Forbidden, match="scope `write`"):
            reader.connect(box.id).run("true")

        handle = writer.http.post(f"/sandboxes/{box.id}/connect", json={}).json()
        tokens = (handle["envdAccessToken"], handle["trafficAccessToken"])
        names = {"sandbox": box.id, "process": process.id, "port": "80"}
        for route in every_route():
            if route.method == "GET" and not route.streams:
                text = reader.http.get(route.fill(lambda name: names.get(name, "x"))).text
                assert not any(token in text for token in tokens), route

        attach = reader.http.get(f"/v1/sandboxes/{box.id}/processes/{process.id}").json()["attach"]
        with connect(re.sub("^http", "ws", team.url) + attach["url"], proxy=None) as socket:
            socket.send(json.dumps({"type": "attach", "token": attach["token"]}))
            socket.send(json.dumps({"type": "signal", "signal": 9, "seq": 1}))
            assert until(lambda: json.loads(socket.recv()).get("code")) == "forbidden"
        assert process.info().state == "running"


def test_a_revoked_keys_streams_carry_nothing_more(team):
    stays, leaves = Member(team, "acme"), Member(team, "acme")
    with stays.create() as box:
        process = box.start("echo before; cat")
        output = iter(leaves.connect(box.id).process(process.id))
        assert next(output).data == b"before\n"
        attach = leaves.http.get(f"/v1/sandboxes/{box.id}/processes/{process.id}").json()["attach"]
        team.http.delete(f"/v1/keys/{leaves.key}").raise_for_status()
        process.write("after\n")
        with pytest.raises(PodbayError) as caught:
            next(output)
        assert isinstance(caught.value, Unauthorized)
        headers = {"Authorization": f"Bearer {attach['token']}"}
        assert httpx.get(team.url + attach["events_url"], headers=headers).status_code == 401
