"""Limits in a delegated cgroup. These change the cgroups of the kernel that they run on."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from podbay import Conflict
from podbay.machine.driver import MIB
from tests.ordinary_user import NOBODY, as_ordinary_user
from tests.rig import IMAGES, Home, Server, until

ROOT = Path("/sys/fs/cgroup")


@pytest.fixture
def group(request):
    (ROOT / "cgroup.subtree_control").write_text("+memory +cpu +pids +io")
    folder = ROOT / f"test-{os.urandom(4).hex()}"
    folder.mkdir()
    yield folder
    (folder / "cgroup.kill").write_text("1")


def started_in(group, home):
    home.command = ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh", *home.command]
    return home


def group_of(pid):
    return ROOT / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def seconds_to_write(box, mebibytes):
    started = time.monotonic()
    box.run(f"dd if=/dev/zero of=/slow bs=1M count={mebibytes} conv=fsync", check=True)
    return time.monotonic() - started


@contextmanager
def sandbox(server):
    with server, server.create() as box:
        yield box, group_of(server.vmm_pid(box.id))


@pytest.mark.parametrize("runtime", ["firecracker", "qemu"])
def test_each_vmm_is_limited_in_the_cgroup_that_the_operator_names(group, runtime):
    config = f"[pool]\nsize = 0\n[jail]\ncgroup = '{group}'\ndisk_mib_per_second = 1"
    with sandbox(server := Server(config, PODBAY_RUNTIME=runtime)) as (box, own):
        assert own.parent == group
        limits = [(own / name).read_text().strip() for name in ("cpu.max", "pids.max", "memory.swap.max")]
        assert limits == ["200000 100000", "97", "0"]
        assert 1024 * MIB < int((own / "memory.max").read_text()) < 4096 * MIB

        assert f"wbps={MIB}" in (own / "io.max").read_text()
        # The server made the disk's file, and the kernel takes a few rounds of writing to see whose it has become.
        until(lambda: seconds_to_write(box, 4) > 3, 120)

        server.restart()
        (own / "memory.max").write_text(str(int((own / "memory.current").read_text()) + 16 * MIB))
        with pytest.raises(Conflict, match="the sandbox has ended"):
            box.run("head -c 400M /dev/zero > /dev/shm/hog")
        assert "oom_kill 0" not in (group / "memory.events").read_text()
        until(lambda: not own.exists())


def test_an_ordinary_user_uses_the_cgroup_that_systemd_marks_as_delegated(server, group):
    os.setxattr(group, "user.delegate", b"1")
    for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
        os.chown(group / name, NOBODY, NOBODY)
    own = Server("[pool]\nsize = 1")
    as_ordinary_user(own, IMAGES)
    with started_in(group, own):
        until(lambda: own.status()["pool_ready"])
        with own.create() as box:
            vmm = group_of(own.vmm_pid(box.id))
            assert (group_of(own.pid), vmm.parent) == (group / "server", group)
            assert [(vmm / name).read_text() for name in ("pids.max", "cpu.idle")] == ["97\n", "0\n"]
            assert box.run("echo limited").stdout == "limited\n"
        until(lambda: not vmm.exists())


def test_a_cgroup_that_is_not_delegated_is_left_alone(group):
    with sandbox(server := started_in(group, Server("[pool]\nsize = 0"))) as (_, own):
        assert own == group
        assert not any(path.is_dir() for path in group.iterdir())
        findings = {each["name"]: each for each in json.loads(server.cli("doctor", "--json").stdout)}
        assert findings["cgroup"]["advice"]


def test_a_server_does_not_start_without_the_cgroup_that_it_was_told_to_use():
    with Home("[jail]\ncgroup = 'absent'") as home:
        result = home.cli("serve")
    assert result.returncode == 1
    assert b"jail.cgroup is not a cgroup" in result.stderr
