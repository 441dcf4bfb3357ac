"""The parts of the jail that only some runtimes use. `podbay verify jail` checks the rest."""

import asyncio
import os
from pathlib import Path

import pytest

from podbay import OperationFailed
from podbay.machine.cell import Cell, listen
from podbay.machine.driver import MIB
from podbay.machine.jail import Plan
from podbay.machine.scratch import Scratch
from tests.rig import is_alive, until


@pytest.fixture
def jailed(origin, tmp_path):
    async def run(script, **mounts):
        plan = Plan(["/usr/bin/busybox", "sh", "-c", script], ["/usr/bin/busybox"], **mounts)
        return (await origin.driver.jail.run(tmp_path, plan))[0].decode()

    return run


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
