import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from podbay import CommandFailed, Conflict, InvalidRequest
from tests.rig import Server, until


def read_until(output, text):
    seen = ""
    while text not in seen:
        seen += next(output)
    return seen


def test_a_string_goes_to_the_shell_and_a_list_does_not(shared):
    assert shared.run("echo $((6 * 7)) {a,b}").stdout == "42 a b\n"
    assert shared.run(["echo", "$HOME; `id`", "", "é\n"]).stdout == "$HOME; `id`  é\n\n"


def test_the_two_streams_are_separate_and_exact(shared):
    data = random.Random(0).randbytes(700_000)
    result = shared.run("tee /dev/stderr", stdin=data)
    assert result.stdout_bytes == result.stderr_bytes == data


@pytest.mark.parametrize(
    ("command", "code", "number"),
    [("exit 0", 0, None), ("exit 255", 255, None), ("exit 137", 137, None), ("kill -SEGV $$", 139, 11)],
)
def test_exit_codes_are_true(shared, command, code, number):
    result = shared.run(command)
    assert (result.exit_code, result.signal, result.timed_out, result.out_of_memory) == (code, number, False, False)


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_program_that_cannot_run_is_a_result_as_in_a_shell(shared, program, code):
    result = shared.run([program])
    assert result.exit_code == code
    assert program in result.stderr


def test_check_raises_with_the_result(shared):
    with pytest.raises(CommandFailed, match="exited with 3: why") as raised:
        shared.run("echo why >&2; exit 3", check=True)
    assert raised.value.result.exit_code == 3


def test_environment_folder_and_user(server):
    with server.create(env={"A": "sandbox", "B": "sandbox"}) as box:
        assert box.run("echo $A $B $PWD $HOME $(id -u)", env={"B": "it's"}).stdout == "sandbox it's /root /root 0\n"
        assert box.run("echo $PWD $USER $(id -Gn) > /dev/stdout", user="user").stdout == "/home/user user user sudo\n"
        assert box.run("pwd; id -u; id -g", cwd="/tmp", user="1234:99").stdout == "/tmp\n1234\n99\n"
        assert box.run("grep -c 'Cap[EP].*0000000000000000' /proc/self/status", user="user").stdout == "2\n"
        assert box.run("id -u").stdout == "0\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cwd": "/missing"}, "/missing: not a folder"),
        ({"cwd": "/root", "user": "user"}, "/root: not a folder that user can work in"),
        ({"user": "nobody-at-all"}, "no user named 'nobody-at-all'"),
        ({"env": {"A=B": "c"}}, "not a variable's name"),
        ({"timeout": 0}, "not a duration"),
    ],
)
def test_a_bad_option_is_named(shared, options, message):
    with pytest.raises(InvalidRequest, match=message):
        shared.run("true", **options)


def test_a_command_inherits_no_descriptors_and_no_signal_settings(shared):
    assert shared.run(["ls", "/proc/self/fd"]).stdout.split() == ["0", "1", "2", "3"]
    masks = shared.run(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]).stdout.split()[1::2]
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_the_longest_command_runs(shared):
    words = ["é" * 31] * 4000
    assert shared.run(["echo", *words]).stdout == " ".join(words) + "\n"


TREE = "setsid sleep 2001 & (sleep 2001 &); trap '' TERM; echo ready; sleep 2001"


def test_a_timeout_ends_the_whole_tree(box):
    result = box.run(TREE, timeout=2)
    assert (result.exit_code, result.timed_out) == (124, True)
    assert box.run(["pgrep", "sleep"]).stdout == ""


def test_kill_ends_the_whole_tree(box):
    process = box.start(TREE)
    read_until(iter(process), "ready")
    process.kill()
    assert process.wait().signal == signal.SIGKILL
    assert box.run(["pgrep", "sleep"]).stdout == ""


@pytest.mark.parametrize("redirection", [">/dev/null 2>&1", ""])
def test_a_background_child_outlives_its_command_until_that_is_killed(box, redirection):
    process = box.start(
        f"(until test -e /go; do echo; sleep 0.1; done; touch /done; sleep 2002) {redirection} & echo left"
    )
    assert "left" in process.wait().stdout
    box.run("touch /go; until test -e /done; do sleep 0.1; done", timeout=60, check=True)
    process.kill()
    assert box.run(["pgrep", "sleep|bash"]).stdout == ""


def test_a_signal_can_be_caught(shared):
    process = shared.start("trap 'echo caught; exit 5' USR1; echo ready; while :; do sleep 0.1; done")
    read_until(iter(process), "ready")
    process.signal(signal.SIGUSR1)
    result = process.wait()
    assert (result.exit_code, result.stdout) == (5, "ready\ncaught\n")


def test_input_is_a_conversation(shared):
    process = shared.start(["cat"])
    output = iter(process)
    process.write("é".encode()[:1])
    process.write("é".encode()[1:] + b"\n")
    assert read_until(output, "\n") == "é\n"
    process.close_stdin()
    assert process.wait().exit_code == 0
    with pytest.raises(Conflict, match="ended"):
        process.write("late")


def test_input_that_is_not_read_does_not_block_the_end(shared):
    assert shared.run("head -c 1", stdin=b"x" * 5_000_000).stdout == "x"


def test_a_terminal(shared):
    process = shared.start(["bash", "--norc"], pty=(100, 30), user="user")
    output = iter(process)
    process.write("stty size; test -O $(tty) && echo mine$?\n")
    assert "30 100" in read_until(output, "mine0")
    process.resize(50, 20)
    process.write("stty size; sh -c 'echo sleep$?; exec sleep 1000'\n")
    assert "20 50" in read_until(output, "sleep0")
    process.write("\x03")
    read_until(output, "^C")
    process.write("exit\n")
    assert process.wait().exit_code == 130


def test_a_terminals_last_output_is_not_lost(shared):
    assert shared.run("seq 30000", pty=True).stdout.split() == [str(n) for n in range(1, 30001)]


def test_many_at_once(box):
    waiting = [box.start(f"read x; echo {n} $x") for n in range(60)]
    assert len(box.processes()) == 60
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(lambda process: process.feed("go\n") or process.wait().stdout, waiting))
    assert results == [f"{n} go\n" for n in range(60)]
    until(lambda: not box.processes())
    assert len(box.processes(ended=True)) == 60


def test_orphans_are_reaped(shared):
    shared.run("(sleep 0.1 &); (true &)")
    until(lambda: "Z" not in shared.run("ps -eo state=").stdout)


def test_a_reader_that_does_not_read_stalls_nobody(shared):
    process = shared.start("head -c 30M /dev/zero")
    stalled = iter(process)
    first = next(stalled)
    assert len(process.wait().stdout_bytes) == 30 * 2**20
    assert len(first.data) + sum(len(piece.data) for piece in stalled) == 30 * 2**20


def test_past_the_allowance_the_oldest_output_goes_and_the_stream_says_so():
    with Server("[pool]\nsize = 0\n[limits]\noutput_mib = 1") as server, server.create() as box:
        process = box.start("seq 600000")
        until(lambda: process.info().state == "exited")
        result = process.wait()
        assert result.truncated
        assert "".join(f"{n}\n" for n in range(1, 600001)).endswith(result.stdout)
        assert 2**19 < len(result.stdout) <= 2**20
        assert next(iter(process)).stream == "gap"
