"""Each tool, through the official client, in real VMs."""

import base64
import re
from functools import partial

import pytest

from tests.rig import until


def command_id(said):
    return re.search(r"command_id=(\w+)", said)[1]


def test_every_tool_is_described_and_none_takes_a_rule_or_a_secret(agent):
    tools = agent.portal.call(agent.client.list_tools).tools
    assert {"run_command", "run_code", "edit_file", "snapshot", "fork", "rollback"} <= {tool.name for tool in tools}
    assert all(tool.description and tool.annotations for tool in tools)
    taken = {name for tool in tools for name in tool.input_schema.get("properties", {})}
    assert not taken & {"allow", "deny", "network", "secrets", "template", "name", "url", "token"}
    assert "takes no 'allow'" in agent.refused("fork", allow=["example.com"])
    assert "takes no 'sandbox_id'" in agent.refused("run_command", command="true", sandbox_id="fork-1")


def test_a_command(agent):
    assert agent.run("whoami; pwd; cat; exit 3", cwd="/etc", stdin="é\n") == "root\n/etc\né\n[exit code 3]"
    assert agent.run("echo wrong >&2; cat") == "wrong\n[exit code 0]"
    assert "/nowhere" in agent.refused("run_command", command="true", cwd="/nowhere")
    assert "wait" in agent.refused("run_command", command="true", wait=-1)


def test_long_output_is_cut_and_the_rest_can_be_read(agent):
    said = agent.run("seq 200000")
    assert len(said) < 3200
    assert said.startswith("1\n2\n") and said.endswith("\n200000\n[exit code 0]")
    last, start = re.search(r"(\d+)\n\[\d+ bytes left out.*start=(\d+)", said).groups()
    more = agent("read_output", command_id=command_id(said), start=int(start))
    assert len(more) < 3200
    assert more.startswith(f"{int(last) + 1}\n")


def test_a_command_outlasts_the_wait_and_is_followed_and_killed(agent):
    said = agent.run("echo one; until test -e /tmp/go; do sleep 0.1; done; echo two", wait=0.01)
    waiting = command_id(said)
    while "one" not in said:
        said = agent("read_output", command_id=waiting, wait=0.1)
    agent("write_file", path="/tmp/go", content="")
    assert agent("read_output", command_id=waiting, wait=600) == "two\n[exit code 0]"
    deaf = command_id(agent.run("sleep 1000", stdin="x" * 4_000_000, wait=0))
    agent("kill_command", command_id=deaf)
    assert agent("read_output", command_id=deaf, wait=600) == "[exit code 137]"


def test_a_cancelled_call_ends_its_command(agent, server):
    box = server.connect(re.search(r"sbx_\w+", agent("list_sandboxes"))[0])
    call = agent.portal.start_task_soon(
        partial(agent.client.call_tool, "run_command", {"command": "echo begun; sleep 999", "wait": 3600})
    )
    running = until(lambda: [each for each in box.processes() if "999" in each.command])[0]
    assert next(iter(box.process(running.process_id))) == "begun\n"
    call.cancel()
    assert box.process(running.process_id).wait().exit_code == 137


def test_code_runs_as_a_script_where_there_is_no_interpreter(agent):
    said = agent("run_code", code="print(6 * 7)", timeout=600)
    assert said.startswith("42\n[exit code 0]\n[This ran as a script")
    assert "timed out" in agent("run_code", code="sleep 1000", language="bash", timeout=0.2)


def test_files(agent):
    agent.run(
        r"mkdir /w; printf 'one\r\ntwo\r\ntwo\r\n' > /w/a; chmod 755 /w/a; ln -s a /w/l; head -c9 /dev/zero >/w/z"
    )
    assert agent("read_file", path="/w/a") == "1\tone\n2\ttwo\n3\ttwo"
    assert "more than once" in agent.refused("edit_file", path="/w/a", old_text="two", new_text="2")
    agent("edit_file", path="/w/a", old_text="one\ntwo", new_text="1\n2")
    assert agent.run("stat -c %a /w/a; base64 /w/a").split()[:2] == [
        "755",
        base64.b64encode(b"1\r\n2\r\ntwo\r\n").decode(),
    ]
    agent("write_file", path="/w/d/b.json", content='{"a": null}')
    assert agent("list_files", path="/w", depth=2) == "/w/a 11\n/w/d/\n/w/d/b.json 11\n/w/l -> a\n/w/z 9"
    assert "not text" in agent.refused("read_file", path="/w/z")
    assert "/w/missing" in agent.refused("read_file", path="/w/missing")
    agent.run("truncate -s 1G /w/z")
    assert "over 16 MiB" in agent.refused("edit_file", path="/w/z", old_text="a", new_text="b")


def test_edits_that_are_made_at_once_are_all_kept(agent):
    agent("write_file", path="/e", content="a b c d e")
    edits = [{"path": "/e", "old_text": letter, "new_text": letter.upper()} for letter in "abcde"]
    for call in [agent.portal.start_task_soon(agent.client.call_tool, "edit_file", edit) for edit in edits]:
        assert not call.result().is_error
    assert agent("read_file", path="/e") == "1\tA B C D E"


def test_snapshot_rollback_and_forks(agent):
    agent("write_file", path="/state", content="before")
    before = agent("snapshot")
    agent("write_file", path="/state", content="after")
    assert f"{before} " in agent("list_snapshots")
    assert "modified /state" in agent("list_changes", snapshot=before)
    assert "2 forks at once" in agent.refused("fork", count=3)
    (past,), (present,) = agent("fork", snapshot=before).split(), agent("fork").split()
    assert "2 forks at once" in agent.refused("fork", sandbox=past)
    undo = agent("rollback", snapshot=before).split()[-1]
    states = [agent("read_file", path="/state", sandbox=each) for each in ("main", past, present)]
    assert states == ["1\tbefore", "1\tbefore", "1\tafter"]
    agent("rollback", snapshot=undo)
    assert agent("read_file", path="/state") == "1\tafter"
    assert agent("list_sandboxes").count("network: none\n  denied: example.org") == 3
    for each in (past, present):
        agent("delete_sandbox", sandbox=each)
    assert "yours are main" in agent.refused("snapshot", sandbox=past)


def test_other_sandboxes_and_their_snapshots_are_out_of_reach(agent, shared):
    theirs = shared.snapshot("not-for-the-agent")
    for tool, arguments in (("run_command", {"command": "true"}), ("fork", {}), ("delete_sandbox", {})):
        assert "you have no sandbox" in agent.refused(tool, sandbox=shared.id, **arguments)
    for tool in ("rollback", "fork", "list_changes"):
        for reference in (theirs.id, theirs.name):
            assert "has no snapshot" in agent.refused(tool, snapshot=reference)
    command = shared.start("echo private")
    assert "has no process" in agent.refused("read_output", command_id=command.id)
    assert "private" not in agent.refused("read_output", command_id=f"../../{shared.id}/processes/{command.id}")
    shared.delete_snapshot(theirs)


def test_a_failed_command_says_what_the_gateway_refused_once(agent):
    said = agent.run("getent hosts blocked.test")
    assert "Only the operator" in said and "- blocked.test" in said
    assert agent.run("false") == "[exit code 1]"


@pytest.fixture
def prepared(server):
    """Outside the test, whose time limit a first build could use up."""
    assert server.cli("template", "prepare", "code-interpreter-v1").returncode == 0


def test_the_interpreter_keeps_variables_and_shows_plots(prepared, connect):
    agent = connect("--template", "code-interpreter-v1", "--max-output", "2000")
    run = partial(agent, "run_code", timeout=600)
    assert run(code="x = 6; print('set')") == "set"
    assert run(code="x * 7") == "42"
    assert run(code="1 / 0").endswith("ZeroDivisionError: division by zero")
    assert len(run(code="print('a' * 99999); 'b' * 99999")) < 2100
    drawn = agent.call("run_code", code="from PIL import Image; Image.new('RGB', (9, 9)).save('/a.png')", timeout=600)
    for image in (drawn.content[1], agent.call("read_file", path="/a.png").content[0]):
        assert (image.mime_type, base64.b64decode(image.data)[1:4]) == ("image/png", b"PNG")
