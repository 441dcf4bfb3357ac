import json
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import Server, until
from tests.teams.conftest import Member


def events(reply):
    number = None
    for line in reply.iter_lines():
        if line.startswith("id: "):
            number = line[4:]
        elif line.startswith("data: "):
            yield number, json.loads(line[6:])


def test_a_tenant_hears_of_its_own_sandboxes_and_can_pick_up_where_it_left(team):
    member = Member(team, "listening")
    with member.http.stream("GET", "/v1/events") as reply:
        stream = events(reply)
        start, _ = next(stream)
        with team.create(), member.create(name="watched") as box:
            box.pause()
        heard = [next(stream) for _ in range(4)]
    expected = [(box.id, "watched", state) for state in ("running", "paused", "deleting", "deleted")]
    assert [(each["sandbox_id"], each["name"], each["state"]) for _, each in heard] == expected

    with member.http.stream("GET", "/v1/events", headers={"Last-Event-ID": heard[1][0]}) as reply:
        stream = events(reply)
        assert [next(stream) for _ in range(3)][1:] == heard[2:]
    team.restart()
    with member.http.stream("GET", "/v1/events", headers={"Last-Event-ID": start}) as reply:
        stream = events(reply)
        assert [next(stream)[1]["type"] for _ in range(2)] == ["following", "reset"]


def test_metrics_and_the_log_tell_of_requests_and_sandboxes(team):
    member, scraper = Member(team, "measured"), Member(team, "default", scopes=["metrics"])
    member.http.post("/v1/sandboxes", json={"template": "base"}, headers={"X-Request-ID": "mine"}).raise_for_status()
    member.http.get("/v1/no%0Asuch?signature=private")
    families = text_string_to_metric_families(scraper.http.get("/metrics").text)
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["podbay_sandboxes", "running", "measured"] == 1
    assert values["podbay_request_seconds_count", "create_sandbox", "202"] >= 1
    assert values["podbay_request_seconds_count", "other", "404"] >= 1
    assert 0 < values["podbay_load",] < 1

    lines = [json.loads(line) for line in team.log.splitlines()]
    state, request = (line for line in lines if line.get("request_id") == "mine")
    assert (state["state"], state["tenant"]) == ("running", "measured")
    assert (request["message"], request["key"]) == ("POST /v1/sandboxes 202", member.key)
    assert "private" not in team.log
    member.connect(state["sandbox"]).delete()


def test_a_server_with_a_full_disk_is_healthy_but_not_ready(team):
    assert httpx.get(f"{team.url}/readyz").status_code == 200
    with Server(f"[pool]\nsize = 0\n[limits]\ndisk_reserve_mib = {2**40}") as full:
        assert httpx.get(f"{full.url}/healthz").status_code == 200
        assert httpx.get(f"{full.url}/readyz").json()["message"] == "the disk is nearly full"


def test_a_restart_takes_up_new_settings_and_no_sandbox_or_client_notices(team):
    config = (team.path / "config.toml").read_text()
    with team.create() as box, ThreadPoolExecutor() as threads:
        process, vmm = box.start("echo before; cat"), team.vmm_pid(box.id)
        waiting = threads.submit(process.wait)
        (team.path / "config.toml").write_text(f"{config}\n[quota]\nruning = 7")
        assert b"the nearest is 'quota.running'" in team.cli("restart").stderr

        (team.path / "config.toml").write_text(f"{config}\n[quota]\nvcpu = 77")
        restarting = threads.submit(team.cli, "restart")
        while not restarting.done():
            with httpx.Client() as fresh:
                assert fresh.get(f"{team.url}/healthz", timeout=600).is_success
        assert restarting.result().returncode == 0
        assert Member(team, "new").http.get("/v1/me").json()["tenant"]["quota"]["vcpu"] == 77
        assert (team.process.poll(), team.vmm_pid(box.id)) == (None, vmm)
        process.feed("after\n")
        assert waiting.result().stdout == "before\nafter\n"


def test_a_server_that_a_client_started_restarts_too(home):
    sandbox = home.cli("create").stdout.decode().strip()
    assert home.cli("restart").returncode == 0
    until(lambda: home.cli("exec", sandbox, "--", "echo", "here").stdout == b"here\n")
    assert home.cli("stop").returncode == 0
