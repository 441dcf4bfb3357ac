"""What a VMM's process has, seen from the host, and what a program in its place can do."""

import asyncio
import os
import re
from pathlib import Path

import pytest

from podbay import OperationFailed
from podbay.machine.cell import Cell, listen
from podbay.machine.driver import MIB, Shape
from podbay.machine.jail import Plan
from podbay.machine.launcher import is_privileged
from podbay.machine.scratch import Scratch
from tests.rig import is_alive, until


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


async def test_the_vmm_has_limits_and_none_of_the_hosts_groups(vm):
    pid = vm.machine.cell.pid
    hard = dict(re.findall(r"Max ([a-z ]+?)  +\w+ +(\w+)", Path(f"/proc/{pid}/limits").read_text()))
    assert (hard["file size"], hard["core file size"], hard["open files"]) == (str(Shape.disk_mib * MIB), "0", "512")
    if is_privileged():
        assert (hard["processes"], status(pid)["Groups"].isdigit()) == ("97", False)


@pytest.fixture
def jailed(origin, tmp_path):
    async def run(script, **mounts):
        plan = Plan(["/usr/bin/busybox", "sh", "-c", script], ["/usr/bin/busybox"], **mounts)
        return (await origin.driver.jail.run(tmp_path, plan))[0].decode()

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


async def test_a_device_is_opened_through_a_node_of_the_jails_own(jailed):
    assert await jailed("true <> /dev/net/tun && echo opened", devices=["/dev/net/tun"]) == "opened\n"


async def test_the_scratch_folder_is_bounded_runs_nothing_and_leaves_nothing(jailed, tmp_path):
    script = """cp /usr/bin/busybox /scratch; /scratch/busybox true; dd if=/dev/urandom of=/scratch/fill bs=1M count=9
        rm /scratch/*; for n in $(seq 100); do true > /scratch/$n || break; done; echo $n"""
    programs = 'for name in cp dd rm seq; do alias $name="/usr/bin/busybox $name"; done\n'
    lines = (await jailed(programs + script, scratch_size=8 * MIB)).splitlines()
    assert "Permission denied" in lines[0]
    assert "No space left" in lines[1]
    assert int(lines[-1]) < 100
    assert not any((tmp_path / "jail").iterdir())


@pytest.fixture
async def scratch(origin, tmp_path):
    """The host's view of a scratch folder, and a path through which the test plays the VMM."""
    plan = Plan(["/usr/bin/busybox", "sleep", "300"], ["/usr/bin/busybox"], scratch_size=MIB)
    cell = await origin.driver.jail.start(tmp_path, plan)
    folder = Path(f"/proc/{cell.pid}/root/scratch")
    try:
        opening = asyncio.ensure_future(Scratch.open(cell, "first"))
        await asyncio.to_thread(until, lambda: Path(f"/proc/{cell.pid}/comm").read_text() == "busybox\n")
        with listen(folder / "first"):
            view = await opening
        yield view, folder
        view.close()
    finally:
        await cell.destroy()


@pytest.mark.parametrize("kind", ["link", "pipe", "folder", "oversized"])
async def test_only_a_plain_file_of_the_right_size_is_taken_from_a_vmm(scratch, tmp_path, kind):
    view, folder = scratch
    (tmp_path / "secret").write_text("of the host")
    make = {
        "link": lambda path: path.symlink_to(tmp_path / "secret"),
        "pipe": os.mkfifo,
        "folder": os.mkdir,
        "oversized": lambda path: path.write_bytes(bytes(1000)),
    }
    make[kind](folder / "state")
    with pytest.raises(OperationFailed, match="not a plain file"):
        view.take("state", range(1000))


async def test_a_vmms_link_to_a_socket_of_the_host_is_not_followed(scratch, tmp_path):
    view, folder = scratch
    with listen(tmp_path / "canary.sock") as canary:
        (folder / "api.sock").symlink_to(tmp_path / "canary.sock")
        with pytest.raises(ConnectionRefusedError):
            view.dial("api.sock")
        canary.setblocking(False)
        with pytest.raises(BlockingIOError):
            canary.accept()


async def test_a_vmm_whose_server_died_before_recording_it_is_still_ended(origin, tmp_path):
    cell = await origin.driver.jail.start(tmp_path, Plan(["/usr/bin/busybox", "sleep", "1000"], ["/usr/bin/busybox"]))
    until(lambda: Path(f"/proc/{cell.pid}/comm").read_text() == "busybox\n")
    cell.release()
    (tmp_path / "pids").write_text((tmp_path / "pids").read_text().strip().splitlines()[0])
    await Cell.find(tmp_path).destroy()
    until(lambda: not is_alive(cell.pid))
