"""What the operator's options decide, and what is left when the agent has gone."""

import json
import signal
import subprocess

import pytest

from podbay import Secret
from tests.rig import until


def marked(server, mark):
    return server.sandboxes(metadata={"test": mark})


def test_sandboxes_start_at_first_use_under_the_operators_rules_and_go_with_the_agent(server, connect, tmp_path):
    (tmp_path / "note").write_text("copied")
    Secret.set("for-mcp", "the-real-value", hosts=["api.test"], url=server.url, token=server.token)
    words = "--metadata", "test=rules", "--allow", "docs.test", "--secret", "for-mcp", "--copy", f"{tmp_path}:/in"
    agent = connect(*words, mode="legacy")
    assert not marked(server, "rules")
    assert agent("fork") == "fork-1"
    assert [(each.network["allow"], each.network["secrets"]) for each in marked(server, "rules")] == 2 * [
        (["docs.test"], ["for-mcp"])
    ]
    assert "secret: $FOR_MCP for api.test" in agent("list_sandboxes")
    said = agent.run("cat /in/note; env", sandbox="fork-1")
    assert said.startswith("copied") and "FOR_MCP=" in said and "the-real-value" not in said
    assert server.token not in said
    for each in marked(server, "rules"):
        assert server.http.get(f"/v1/sandboxes/{each.id}/deadline").json()["deadline"]["action"] == "delete"
    connect.close()
    until(lambda: not marked(server, "rules"))
    Secret.delete("for-mcp", url=server.url, token=server.token)


def test_a_sandbox_that_is_lent_is_never_deleted_and_keep_leaves_the_forks(server, connect):
    with server.create(metadata={"test": "lent"}) as lent:
        agent = connect("--sandbox", lent.id, "--keep")
        agent("write_file", path="/work", content="done")
        agent("fork")
        assert "belongs to the operator" in agent.refused("delete_sandbox", sandbox=" Main")
        connect.close()
        assert lent.files.read_text("/work") == "done"
        fork, _ = marked(server, "lent")
        for each in (fork, lent):
            assert server.http.get(f"/v1/sandboxes/{each.id}/deadline").json() == {"deadline": None}
        server.connect(fork.id).delete()


def test_a_main_sandbox_that_was_deleted_can_be_replaced_and_its_volume_stays(server, connect):
    server.http.post("/v1/volumes", json={"name": "for-mcp"}).raise_for_status()
    agent = connect("--metadata", "test=gone", "--volume", "for-mcp:/out")
    agent("write_file", path="/out/result", content="kept")
    agent("write_file", path="/old", content="")
    server.connect(marked(server, "gone")[0].id).delete()
    assert "there is no sandbox" in agent.refused("list_files")
    assert "delete_sandbox" in agent("list_sandboxes")
    agent("delete_sandbox", sandbox="main")
    assert "/old" not in agent("list_files", path="/")
    assert "never rolled back: /out" in agent("list_sandboxes")
    assert agent("read_file", path="/out/result") == "1\tkept"
    agent("delete_sandbox", sandbox="main")
    server.http.delete("/v1/volumes/for-mcp").raise_for_status()


def test_a_signal_deletes_them_too(server):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "list_files", "arguments": {}}},
    ]
    with server.spawn("mcp", "--metadata", "test=signal", stdin=subprocess.PIPE) as child:
        child.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages).encode())
        child.stdin.flush()
        assert [json.loads(child.stdout.readline())["id"] for _ in range(2)] == [1, 2]
        assert marked(server, "signal")
        child.terminate()
        assert child.wait() == 128 + signal.SIGTERM
    assert not marked(server, "signal")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--sandbox", "a", "--deny", "example.com"], "--deny is for a new sandbox"),
        (["--sandbox", "missing"], "there is no sandbox"),
        (["--copy", "/no/such:/in"], "/no/such"),
        (["--max-output", "5"], "at least 1000"),
    ],
)
def test_bad_options_are_refused_at_the_start(server, words, why):
    done = server.cli("mcp", *words)
    assert done.returncode and why in done.stderr.decode() and not done.stdout
