"""`podbay verify` as an operator meets it."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from podbay import Sandbox
from podbay.client import local
from podbay.verify import checks
from tests.ordinary_user import as_ordinary_user
from tests.rig import IMAGES, PATIENCE, is_alive, until


def failures(rows):
    return {name: row["detail"] for name, row in rows.items() if row["passed"] is not True}


@pytest.mark.timeout(20 * PATIENCE)
def test_every_check_passes_and_the_running_server_is_left_as_it_was(installation):
    config = "pool.size = 0\nquota.running = 1\ngateway.hosts = { 'git.example.com' = '127.0.0.1' }"
    (installation.path / "config.toml").write_text(config)
    made = installation.cli("create")
    assert made.returncode == 0, made.stderr.decode()
    server = local.find(str(installation.path))
    sandbox = Sandbox.connect(made.stdout.decode().strip(), url=server.url, token=server.token)
    process = sandbox.start("cat")
    installation.env |= {"PODBAY_URL": server.url, "PODBAY_TOKEN": server.token}

    status, rows = installation.verify()
    assert (failures(rows), status) == ({}, 0)
    assert [*rows] == [check.name for check in checks.ALL]
    assert {tuple(row) for row in rows.values()} == {("name", "category", "passed", "detail")}

    assert local.find(str(installation.path)) == server
    assert [each.id for each in Sandbox.list(url=server.url, token=server.token)] == [sandbox.id]
    assert json.loads(installation.cli("secret", "ls", "--json").stdout) == []
    assert (installation.path / "config.toml").read_text() == config
    process.feed("still here")
    assert process.wait().stdout == "still here"


@pytest.mark.timeout(10 * PATIENCE)
def test_an_ordinary_users_guards_and_traffic_hold_even_where_proc_sys_is_read_only(installation):
    as_ordinary_user(installation, IMAGES)
    if not os.geteuid():
        script = 'mount --bind -o ro /proc/sys /proc/sys && exec "$@"'
        installation.command = ["unshare", "--mount", "sh", "-c", script, "sh", *installation.command]
    chosen = ("jail", "gateway", "dns", "link.neighbour_table", "link.side_doors", "credentials.echo", "secrets.memory")
    status, rows = installation.verify(*chosen)
    assert (failures(rows), status) == ({}, 0)


def test_settings_that_open_too_much_fail_their_checks(installation):
    config = "[gateway]\nprivate_networks = ['127.0.0.0/8']\nhosts = { 'a.example.com' = '169.254.169.254' }"
    (installation.path / "config.toml").write_text(config)
    result = installation.cli("verify", "addresses.metadata", " API.From-A-Guest", "addresses.*_ranges")
    table = [re.split(r"  +", line) for line in result.stdout.decode().splitlines()]
    assert [row[:2] for row in table] == [
        ["CHECK", "RESULT"],
        ["api.from_a_guest", "FAILED"],
        ["addresses.metadata", "FAILED"],
        ["addresses.internal_ranges", "ok"],
    ]
    assert "gateway.hosts" in table[2][2]
    assert (result.returncode, b"[2/3] addresses.metadata FAILED" in result.stderr) == (1, True)
    assert b"1 of 3 checks passed" in result.stderr


def test_a_check_that_cannot_be_made_is_a_failure(installation):
    (installation.path / "config.toml").write_text("limits.memory_reserve_mib = 1000000000")
    status, rows = installation.verify("host.files")
    assert (status, rows["host.files"]["passed"]) == (1, False)
    assert re.match("could not be made: .*the host is full", rows["host.files"]["detail"])


def interrupted(installation):
    """A run that has a VM, and a probe in a VMM's place, and that is waiting for a connection to be closed."""
    run = installation.spawn(
        "verify", "jail.devices", "limits.idle_connection", stderr=subprocess.PIPE, process_group=0
    )
    assert any(b"jail.devices ok" in line for line in run.stderr)
    (folder,) = installation.path.glob("verify-*")
    records = [path.read_text().split("\n") for path in folder.rglob("pids")]
    jailed = [int(line.split()[0]) for record in records for line in record if line]
    assert len(records) >= 2
    return run, [*jailed, local.find(str(folder)).pid]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_a_run_that_is_interrupted_leaves_nothing(installation, number):
    run, pids = interrupted(installation)
    with run:
        os.killpg(run.pid, number)
        assert (run.stdout.read(), b"Traceback" in run.stderr.read()) == (b"", False)
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    until(lambda: not installation.leftovers() and not any(map(is_alive, pids)))


def test_the_next_run_clears_what_a_power_cut_left(installation):
    (installation.path / "verify-old/sandboxes").mkdir(parents=True)
    (installation.path / "verify-old/config.toml").touch()
    assert installation.verify("host.state_folder")[0] == 0


def test_a_name_that_matches_nothing_is_refused_with_the_nearest(installation):
    result = installation.cli("verify", "jail", "jial.seccomp")
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"the nearest is 'jail.seccomp'" in result.stderr


def test_each_check_is_listed_with_a_name_and_a_promise_of_its_own(installation):
    rows = json.loads(installation.cli("verify", "--list", "--json").stdout)
    assert len({row["name"] for row in rows}) == len({row["detail"] for row in rows}) == len(rows) >= 120


def test_the_security_page_counts_each_category_rightly():
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    counted = {name: int(count) for name, count in re.findall(r"(?m)^\| `(\w+)` \| (\d+) \|", page)}
    assert counted == {check.category: len(checks.select([check.category])) for check in checks.ALL}
