"""The control plane, through E2B's Python client."""

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    Template,
    TimeoutException,
)

from tests.rig import until

BOOT = "/proc/sys/kernel/random/boot_id"


def native(server, sandbox):
    return server.connect(f"sbx_{sandbox.sandbox_id}")


def test_a_sandbox_is_listed_described_and_killed(server):
    labels = {"job": "a&b=c %41 é"}
    first, second = (Sandbox.create(metadata=labels, envs={"A": "1"}, timeout=100) for _ in range(2))
    pages = Sandbox.list(SandboxQuery(metadata=labels), limit=1)
    assert [pages.next_items()[0].sandbox_id for _ in range(2)] == [second.sandbox_id, first.sandbox_id]
    assert not pages.has_next
    info = first.get_info()
    assert (info.template_id, info.metadata, info.state) == ("base", labels, SandboxState.RUNNING)
    assert first.commands.run("echo $A $E2B_SANDBOX_ID").stdout == f"1 {first.sandbox_id}\n"
    assert native(server, first).info().metadata == labels
    command = first.commands.run("sleep 100", background=True)
    assert [first.kill(), second.kill(), first.kill(), first.is_running()] == [True, True, False, False]
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        command.wait()
    with pytest.raises(SandboxNotFoundException):
        first.get_info()
    with pytest.raises(TimeoutException):
        first.files.exists("/")


def test_connecting_lengthens_a_timeout_and_never_shortens_it(sandbox):
    end = sandbox.get_info().end_at
    assert Sandbox.connect(sandbox.sandbox_id, timeout=5).get_info().end_at == end
    assert Sandbox.connect(sandbox.sandbox_id, timeout=900).get_info().end_at > end
    sandbox.set_timeout(1)
    until(lambda: not sandbox.is_running())


def test_a_pause_breaks_streams_keeps_processes_and_turns_traffic_away(server, sandbox):
    command = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert [sandbox.pause(), sandbox.pause(), sandbox.is_running()] == [True, False, False]
    with pytest.raises(TimeoutException):
        command.wait()
    with pytest.raises(TimeoutException):
        sandbox.commands.run("true")
    assert (sandbox.get_info().state, native(server, sandbox).info().state) == (SandboxState.PAUSED, "suspended")
    sandbox.connect()
    sandbox.commands.send_stdin(command.pid, "still here")
    sandbox.commands.close_stdin(command.pid)
    assert sandbox.commands.connect(command.pid).wait().stdout == "still here"


def test_a_pause_without_memory_boots_again_on_the_same_disk(sandbox):
    sandbox.files.write("kept", "yes")
    boot = sandbox.files.read(BOOT)
    sandbox.pause(keep_memory=False)
    assert sandbox.connect().files.read("kept") == "yes"
    assert sandbox.files.read(BOOT) != boot


def test_it_pauses_at_its_timeout_and_resumes_on_traffic():
    with Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        until(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        assert sandbox.commands.run("echo back").stdout == "back\n"
        assert sandbox.get_info().state == SandboxState.RUNNING


def test_a_sandbox_that_only_sleeps_counts_as_running(server, sandbox):
    native(server, sandbox).suspend()
    assert sandbox.get_info().state == SandboxState.RUNNING
    assert sandbox.commands.run("echo awake").stdout == "awake\n"


def test_snapshots_and_forks_have_the_files_and_tokens_of_their_own(sandbox):
    sandbox.files.write("note", "before")
    snapshot = sandbox.create_snapshot(name="e2b-test")
    (fork,) = sandbox.fork(timeout=100)
    with fork, Sandbox.create(snapshot.snapshot_id) as copy:
        assert [each.files.read("note") for each in (fork, copy)] == ["before"] * 2
        assert fork.traffic_access_token != sandbox.traffic_access_token
    listed = Sandbox.list_snapshots(sandbox_id=sandbox.sandbox_id).next_items()
    assert [each.snapshot_id for each in listed] == [snapshot.snapshot_id]
    sandbox.kill()
    with Sandbox.create("e2b-test") as late:
        assert late.files.read("note") == "before"
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]


def test_metrics_logs_and_templates(sandbox, server, variables):
    sandbox.commands.run("echo logged")
    sample = until(sandbox.get_metrics)[-1]
    assert 0 < sample.mem_used < sample.mem_total and 0 <= sample.cpu_used_pct <= 100
    logs = httpx.get(
        f"{server.url}/sandboxes/{sandbox.sandbox_id}/logs", headers={"X-API-Key": variables["E2B_API_KEY"]}
    )
    assert "echo logged" in logs.json()["logEntries"][1]["message"]
    assert (Template.exists("base"), Template.exists("missing")) == (True, False)


async def test_the_asynchronous_client():
    async with await AsyncSandbox.create() as sandbox:
        await sandbox.files.write("a", "async")
        assert (await sandbox.commands.run("cat a")).stdout == "async"


def test_older_clients_routes_and_an_idempotency_key(server, variables):
    with httpx.Client(base_url=server.url, headers={"X-API-Key": variables["E2B_API_KEY"]}) as http:
        order = {"json": {"templateID": "base", "secure": False}, "headers": {"Idempotency-Key": "older"}}
        made, again = (http.post("/sandboxes", **order) for _ in range(2))
        assert (made.status_code, made.json()) == (201, again.json())
        path = f"/sandboxes/{made.json()['sandboxID']}"
        assert http.post(f"{path}/connect", json={"timeout": 300}).status_code == 200
        assert made.json()["sandboxID"] in [each["sandboxID"] for each in http.get("/sandboxes").json()]
        assert [http.post(f"{path}/{verb}").status_code for verb in ("resume", "pause", "resume")] == [409, 204, 201]
        assert http.post("/sandboxes", content=b"{").json()["code"] == 400
        assert http.delete(path).status_code == 204


def test_what_is_not_supported_is_refused_and_not_ignored():
    for network in ({"https_ports": [8443]}, {"allow_out": ["example.com"]}, {"deny_out": ["example.com"]}):
        with pytest.raises(SandboxException, match="400"):
            Sandbox.create(network=network)


def test_every_service_needs_its_own_token(server, sandbox, variables):
    with pytest.raises(AuthenticationException):
        Sandbox.list(api_key="e2b_" + "0" * 40).next_items()
    with Sandbox.create() as other:
        wrong = ["", other._envd_access_token, variables["E2B_API_KEY"], sandbox.traffic_access_token]
    for token in wrong:
        for port, call in (
            (49983, "POST /process.Process/List"),
            (49983, "GET /files?path=/etc/passwd"),
            (49983, "GET /envs"),
            (49999, "GET /contexts"),
        ):
            method, path = call.split()
            headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port), "X-Access-Token": token}
            assert httpx.request(method, server.url + path, headers=headers).status_code == 401
    for path in ("/v2/sandboxes", "/snapshots", "/templates", "/secrets", "/v1/sandboxes"):
        headers = {"X-API-Key": sandbox._envd_access_token, "Authorization": f"Bearer {sandbox._envd_access_token}"}
        assert httpx.get(server.url + path, headers=headers).status_code == 401


def test_tokens_timeouts_and_commands_outlast_the_server(server, sandbox):
    command = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    end = sandbox.get_info().end_at
    server.restart()
    assert sandbox.get_info().end_at == end
    assert [each.pid for each in sandbox.commands.list()] == [command.pid]
