import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import CapacityUnavailable, QuotaExceeded, RateLimited, Secret
from podbay.api.throttle import Throttle
from tests.rig import Server, until
from tests.teams.conftest import Member


def limit(team, tenant, *limits):
    result = team.cli("quota", "set", tenant, *limits, "--json")
    assert result.returncode == 0, result.stderr
    return {row["name"]: (row["used"], row["limit"]) for row in json.loads(result.stdout)}


def refused(quota, action, *arguments, **options):
    with pytest.raises(QuotaExceeded) as caught:
        action(*arguments, **options)
    assert caught.value.details["quota"] == quota


def test_each_way_to_a_vm_is_held_to_the_quota(team):
    member = Member(team, "small")
    limit(team, "small", "running=1", "sandboxes=2", "snapshots=1", "secrets=0", "memory_mib=1.5G", "vcpu=2")
    refused("memory_mib", member.create, memory_mib=2048)
    refused("vcpu", member.create, cpus=3)
    refused("secrets", Secret.set, "a", "value", hosts=["example.com"], url=member.url, token=member.token)
    with member.create() as first:
        first.snapshot("seed-of-small")
        refused("snapshots", first.snapshot)
        for action in (member.create, first.fork, lambda: member.create("seed-of-small")):
            refused("running", action)
        assert member.http.post("/v2/sandboxes", json={"templateID": "base"}).status_code == 429
        with team.create():
            first.suspend()
        with member.create() as second:
            refused("running", first.run, "true")
            second.suspend()
            refused("sandboxes", member.create)
            assert limit(team, "small", "sandboxes=0", "running=")["running"] == (0, 100)
            assert first.run("echo still mine").stdout == "still mine\n"


def test_creates_at_once_do_not_slip_past_it(team):
    member = Member(team, "racing")
    limit(team, "racing", "running=2")
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: member.http.post("/v1/sandboxes", json={"template": "base"}), range(6)))
    assert sorted(reply.status_code for reply in replies) == [202] * 2 + [429] * 4
    for each in member.http.get("/v1/sandboxes").json()["data"]:
        member.connect(each["id"]).delete()


def test_a_wrong_limit_is_refused_and_changes_nothing(team):
    for wrong in ("runing=1", "running=-1", "running=many", "requests_per_second=0"):
        assert team.cli("quota", "set", "untouched", wrong).returncode
    assert "untouched" not in team.http.get("/v1/tenants").text


def test_a_tenant_that_asks_too_often_or_holds_too_much_open_slows_no_other(team):
    hasty, calm = Member(team, "hasty"), Member(team, "calm")
    limit(team, "hasty", "connections=1")
    with hasty.http.stream("GET", "/v1/events"):
        assert hasty.http.get("/v1/me").json()["details"] == [{"key": "quota", "value": "connections"}]
    until(lambda: hasty.http.get("/v1/me").is_success)
    limit(team, "hasty", "connections=", "requests_per_second=1")
    refusal = next(reply for reply in (hasty.http.get("/sandboxes") for _ in range(1000)) if reply.is_error)
    assert refusal.status_code == 429
    assert all(calm.http.get("/v1/me").is_success for _ in range(10))


@given(st.integers(1, 20), st.lists(st.floats(0, 0.5), max_size=200))
def test_no_pattern_of_requests_gets_more_than_the_rate_and_one_burst(rate, gaps):
    class Quotas:
        def of(self, tenant):
            return {"requests_per_second": rate}

    now, served = 0, []
    throttle = Throttle(Quotas(), lambda: now)
    for gap in gaps:
        now += gap
        try:
            throttle.enter("tenant")
            served.append(now)
        except RateLimited:
            assert now - served[-1] <= 1 / rate + 1e-9
    assert all(len(served) - index <= (now - since + 2) * rate + 1e-6 for index, since in enumerate(served))


def test_a_full_host_suspends_an_idle_sandbox_before_it_refuses(server):
    config = "[pool]\nsize = 0\n[limits]\nsandboxes = 2\nreclaim_idle = '2s'"
    with Server(config) as full, full.create() as working, full.create() as idle:
        working.run("while :; do :; done > /dev/null 2>&1 &")
        idle.files.write("/dev/shm/note", "kept")
        body = {"template": "base", "idle_action": "none"}
        until(lambda: full.http.post("/v1/sandboxes", json=body).is_success)
        assert (working.info().state, idle.info().state) == ("running", "suspended")
        with pytest.raises(CapacityUnavailable, match="the host is full"):
            full.create()
        working.delete()
        assert idle.files.read_text("/dev/shm/note") == "kept"


def test_a_sandbox_that_takes_all_it_can_starves_no_other_tenant(team):
    with Member(team, "greedy").create() as greedy, Member(team, "calm").create() as calm:
        for script in ("yes", "while :; do :; done", "while :; do head -c 20M /dev/urandom > /hog; sync; done"):
            greedy.start(script, timeout=120)
        for turn in range(5):
            calm.files.write("/note", str(turn))
            assert calm.run("cat /note").stdout == str(turn)
        calm.rollback(calm.snapshot())
        assert len(greedy.processes()) == 3


def test_a_sandbox_that_fills_the_hosts_disk_is_paused_and_the_others_work_on(server):
    tight = Server("[pool]\nsize = 0\n[limits]\ndisk_reserve_mib = 1500\n[snapshots]\nevery = '1d'")
    (tight.path / "sandboxes").mkdir()
    mount = f'mount -t tmpfs -o size=2g none {tight.path}/sandboxes && exec "$@"'
    tight.command = ["unshare", "--mount", "sh", "-c", mount, "sh", *tight.command]
    with tight, tight.create() as calm, tight.create() as greedy:
        with (ballast := Path(f"/proc/{tight.pid}/root{tight.path}/sandboxes/ballast")).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 600 << 20)
        greedy.start("for n in $(seq 2000); do dd if=/dev/zero of=/hog$n bs=1M count=4 conv=fsync status=none; done")
        until(lambda: greedy.info().state == "paused")
        with pytest.raises(CapacityUnavailable, match="it is filling the host's disk"):
            greedy.run("true")
        assert calm.run("echo fine > /note; sync; cat /note").stdout == "fine\n"
        ballast.unlink()
        assert greedy.run("echo back").stdout == "back\n"
