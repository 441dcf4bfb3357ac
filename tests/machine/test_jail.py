"""What a VMM's process has, seen from the host, and what a program in its place can do."""

import os
import re
from pathlib import Path

import pytest

from podbay.machine.jail import Plan


def status(pid):
    return dict(re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text()))


async def test_the_vmm_has_no_privilege_and_namespaces_of_its_own(vm):
    pid = vm.machine.cell.pid
    facts = status(pid)
    assert {int(facts[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert (facts["NoNewPrivs"], facts["Seccomp"]) == ("1", "2")
    assert "0" not in facts["Uid"].split()
    for kind in ("pid", "mnt", "net", "ipc", "uts"):
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert set(re.findall(r"(\w+):", Path(f"/proc/{pid}/net/dev").read_text())) == {"lo", "tap0"}
    assert Path(f"/proc/{pid}/environ").read_bytes().strip(b"\0") in (b"", b"PWD=/")


@pytest.fixture
def jailed(origin, tmp_path):
    async def run(script, **mounts):
        cell = await origin.driver.jail.start(
            tmp_path, Plan(["/usr/bin/busybox", "sh", "-c", script], ["/usr/bin/busybox"], **mounts)
        )
        await cell.ended
        return cell.console.tail.decode()

    return run


async def test_the_root_is_bare_and_read_only(jailed):
    assert set((await jailed("echo /* /dev/*")).split()) == {
        "/dev",
        "/lib",
        "/lib64",
        "/usr",
        "/dev/null",
        "/dev/urandom",
    }
    assert (await jailed("true > /x; true > /dev/x; true > /lib64/x")).count("can't create") == 3


async def test_shared_files_cannot_be_written(jailed, tmp_path):
    for name in ("shared", "own"):
        (tmp_path / name).write_text("before")
        (tmp_path / name).chmod(0o666)
    script = "echo after > /vm/shared; echo after > /vm/own"
    await jailed(script, readable={"/vm/shared": tmp_path / "shared"}, writable={"/vm/own": tmp_path / "own"})
    assert [(tmp_path / name).read_text() for name in ("shared", "own")] == ["before", "after\n"]


async def test_the_hosts_processes_are_out_of_sight(jailed):
    assert "No such process" in await jailed(f"kill -0 {os.getpid()}")
