import fcntl
import json
import os
import socket
import subprocess
import sys

from podbay.client import local
from tests.rig import is_alive, until


def running(home):
    return local.find(str(home.path))


def test_clients_that_start_together_share_one_server_whose_port_and_token_are_stable(home):
    clients = [home.spawn("env", "--json") for _ in range(3)]
    (answer,) = {client.communicate()[0] for client in clients}
    assert home.cli("stop").returncode == 0
    assert running(home) is None
    assert json.loads(home.cli("env", "--json").stdout) == json.loads(answer)
    assert home.path.stat().st_mode & 0o777 == 0o700


def test_it_exits_when_it_has_nothing_to_keep_alive(home):
    home.env["PODBAY_IDLE_EXIT"] = "1s"
    sandbox = home.cli("create").stdout.decode().strip()
    pid = running(home).pid
    assert home.cli("exec", sandbox, "-d", "--", "sleep", "3").returncode == 0
    until(lambda: b"sleep" not in home.cli("ps", sandbox).stdout)
    assert running(home).pid == pid
    home.cli("rm", sandbox)
    until(lambda: not is_alive(pid))


def test_a_port_that_another_program_has_taken_never_gets_the_token(home):
    url = json.loads(home.cli("env", "--json").stdout)["PODBAY_URL"]
    home.kill_server()
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):
        assert home.cli("ls", "--json").stdout == b"[]\n"
    assert running(home).url != url


def test_what_a_killed_server_announced_is_not_believed_of_the_next(home):
    home.cli("ls")
    pid = running(home).pid
    home.kill_server()
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    with (home.path / "server.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert running(home) is None


def test_a_bad_setting_reaches_the_client(home):
    (home.path / "config.toml").write_text("lissen = 1")
    result = home.cli("run", "--", "true")
    assert result.returncode == 125
    assert b"the nearest is 'listen'" in result.stderr


def test_a_second_server_is_refused(server):
    assert b"already running" in server.cli("serve").stderr


def test_the_sdk_starts_the_server_and_leaves_no_child_behind(home):
    program = """
import os, podbay
with podbay.Sandbox.create() as box:
    print(box.run("echo hi").stdout, repr(open(f"/proc/self/task/{os.getpid()}/children").read()))"""
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", program], env=home.env, capture_output=True, text=True
    )
    assert result.stdout.split() == ["hi", "''"]


def test_doctor_names_the_runtime_and_how_to_mend_what_is_missing(server, shared, tmp_path):
    findings = {each["name"]: each for each in json.loads(server.cli("doctor", "--json").stdout)}
    assert all(each["passed"] for each in findings.values())
    assert findings["runtime"]["detail"].startswith(f"{shared.runtime}: ")
    (tmp_path / "apt-get").symlink_to("/usr/bin/true")
    (tmp_path / "unshare").symlink_to("/usr/bin/unshare")
    result = subprocess.run(
        [sys.executable, "-m", "podbay", "doctor"], env=server.env | {"PATH": str(tmp_path)}, capture_output=True
    )
    assert result.returncode == 1
    assert b"sudo apt-get install bubblewrap mmdebstrap" in result.stdout
