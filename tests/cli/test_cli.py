import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios

import pytest

from tests.rig import until


def test_run_copies_in_runs_and_copies_out(server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("from the host\n")
    words = [
        "--copy",
        "in:/work",
        "--copy-out",
        "/work/b:b",
        "--copy-out",
        "/missing:c",
        "--workdir",
        "/work",
        "--env",
        "A=1=2",
    ]
    result = server.cli(
        "run", *words, "--name", "once", "--", "sh", "-c", "cat a - > b; echo $A; exit 7", input=b"\xff\0", cwd=tmp_path
    )
    assert (result.returncode, result.stdout) == (7, b"1=2\n")
    assert b"could not copy out /missing" in result.stderr
    assert (tmp_path / "b").read_bytes() == b"from the host\n\xff\0"
    assert "once" not in [each.name for each in server.sandboxes()]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--", "sh", "-c", "kill -TERM $$"], 143, b""),
        (["--timeout", "0.5s", "--", "sleep", "100"], 124, b"timed out"),
        (["--", "no-such-program"], 127, b"not found"),
        (["--user", "who", "--", "true"], 125, b"no user named"),
        (["--timeout", "soon", "--", "true"], 125, b"not a duration"),
        ([], 125, b"give the command"),
    ],
)
def test_exit_statuses(server, shared, words, status, said):
    result = server.cli("exec", shared.id, *words)
    assert (result.returncode, result.stdout) == (status, b"")
    assert said in result.stderr


def test_words_after_the_dashes_are_the_commands(server, shared):
    assert server.cli("exec", shared.id, "--", "echo", "--", "--user", "-h").stdout == b"-- --user -h\n"


def test_a_sandbox_from_create_to_rm(server, tmp_path):
    def cli(*words, **options):
        result = server.cli(*words, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    sandbox = cli("create", "--name", "dev", "--metadata", "team=a").strip()
    assert [each["id"] for each in json.loads(cli("ls", "--json", "--metadata", "team=a"))] == [sandbox]
    assert json.loads(cli("inspect", sandbox[:10]))["name"] == "dev"
    (tmp_path / "a.txt").write_text("text")
    cli("cp", tmp_path / "a.txt", "dev:/tmp")
    cli("cp", "-", "dev:/tmp/\x1b[2J", input=b"piped")
    cli("files", "mv", "dev", "/tmp/a.txt", "/tmp/b.txt")
    assert cli("cp", "dev:/tmp/b.txt", "-") == "text"
    assert [line.split()[-1] for line in cli("files", "ls", "dev", "/tmp").splitlines()] == [
        "PATH",
        "/tmp/?[2J",
        "/tmp/b.txt",
    ]
    process = cli("exec", "dev", "-d", "--", "sh", "-c", "echo serving; sleep 1000").strip()
    until(lambda: cli("logs", "dev") == "serving\n")
    assert process in cli("ps", "dev")
    cli("kill", "dev", process)
    assert cli("logs", "dev", process, "--follow") == "serving\n"
    assert "base" in cli("template", "ls")
    cli("rm", "dev")
    assert server.cli("rm", "dev").returncode == 1


def test_a_signal_is_passed_on(server, shared):
    # A shell runs its trap only between commands, so the signal would be lost on one long sleep that had not yet begun.
    script = "trap 'exit 42' TERM; echo ready; while :; do sleep 0.1; done"
    client = server.spawn("exec", shared.id, "--", "sh", "-c", script)
    client.stdout.readline()
    client.send_signal(signal.SIGTERM)
    assert client.wait() == 42


def test_a_closed_pipe_ends_the_command(server, shared):
    client = server.spawn("exec", shared.id, "--", "yes")
    client.stdout.readline()
    client.stdout.close()
    assert client.wait() == 141
    assert shared.run(["pgrep", "yes"]).stdout == ""


def test_a_one_shot_sandbox_whose_client_was_killed_is_cleaned_up(server):
    client = server.spawn("run", "--name", "orphan", "--", "sh", "-c", "echo ready; sleep 1000")
    client.stdout.readline()
    folder = server.path / "sandboxes" / server.connect("orphan").id
    client.kill()
    client.wait()
    until(lambda: "orphan" not in [each.name for each in server.sandboxes()])
    assert not folder.exists()


def test_shell_follows_the_terminal_and_puts_it_back(server, shared):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)

    def resize(columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 30, columns, 0, 0))

    def expect(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 4096)

    resize(101)
    client = subprocess.Popen(
        ["setsid", "-c", *server.command, "shell", shared.id], stdin=theirs, stdout=theirs, env=server.env
    )
    expect(b"root@podbay")
    os.write(ours, b"stty size; until stty size | grep 77; do sleep 0.1; done\r")
    expect(b"30 101")
    resize(77)
    expect(b"30 77")
    os.write(ours, b"exit 4\r")
    assert client.wait() == 4
    assert termios.tcgetattr(theirs) == before
