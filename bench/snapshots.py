"""Snapshots, wakes and forks, beside the VMM's own full snapshot and a create with the pool off."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from bench.core import NO_POOL, REST, available_mib, create_and_run
from bench.floor import Floor
from bench.report import line, timed, times
from podbay.machine.driver import Shape
from podbay.machine.firecracker_api import request
from podbay.machine.launcher import SCRATCH
from podbay.machine.qemu import QemuMachine
from tests.rig import IMAGES, Server, require_programs

QUIET = f"{NO_POOL}\n[snapshots]\nevery = '1d'"
# Half of each page is noise, and no two pages are alike.
CHANGE = """
import mmap, os, sys
heap, noise = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE), os.urandom(2040)
for turn, line in enumerate(sys.stdin):
    for page in range(int(line) << 8):
        heap[page << 12 : (page << 12) + 2048] = (turn << 32 | page).to_bytes(8) + noise
    print(flush=True)
"""


def changer(box, mib):
    """A function that changes that many MiB of a heap in the guest."""
    process = box.start(["python3", "-c", CHANGE, str(mib)])
    output = iter(process)
    return lambda size=mib: (process.write(f"{size}\n"), next(output))


async def full_snapshot(vm):
    await vm.freeze()
    if isinstance(vm.machine, QemuMachine):
        execute = vm.machine._monitor.execute
        await execute("migrate-set-parameters", {"max-bandwidth": 2**40})
        await execute("migrate", {"uri": "file:/vm/state"})
        while (status := (await execute("query-migrate"))["status"]) != "completed":
            assert status != "failed"
            await asyncio.sleep(0.002)
    else:
        paths = {"snapshot_path": f"{SCRATCH}/state", "mem_file_path": f"{SCRATCH}/memory"}
        await request(vm.machine.scratch, "PUT", "/snapshot/create", {"snapshot_type": "Full", **paths})
    await vm.thaw()


def label(server, box):
    kind = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", server.path], text=True).split()[-1]
    return f"[{box.runtime}, {kind}]"


def pauses(runs):
    rounds = max(3, runs // 5)
    with Server(QUIET) as server:
        for mib, memory, count in ((20, 1024, rounds), (200, 1024, rounds // 4 + 1), (1024, 2048, rounds // 10 + 1)):
            with Floor(Shape(memory_mib=memory)) as direct, direct.vm() as (vm, _):
                direct.do(vm.exercise(f"echo {mib} | python3 -c '{CHANGE}' {mib}"))
                full = [direct.timed(full_snapshot(vm)) for _ in range(3)]
            times(f"baseline: the VMM's own full snapshot, {mib} MiB changed", full)
            with server.create(memory_mib=memory) as box:
                change, paused, whole = changer(box, mib), [], []
                for _ in range(count):
                    change()
                    started = time.perf_counter()
                    paused.append(box.snapshot().pause_ms / 1e3)
                    whole.append(time.perf_counter() - started)
                times(
                    f"the guest's pause, {mib} MiB changed {label(server, box)}",
                    paused,
                    against=full,
                    at_most=mib == 20 and 1 / 20,
                )
                times("  until the snapshot is durable", whole)
                if mib == 20:
                    usual = paused
                if mib == 1024:
                    noise = "yes $(head -c 3000 /dev/urandom | base64 -w0)"
                    box.run(f"{noise} | dd of=/big bs=1M count=5120 iflag=fullblock oflag=direct", check=True)
                    later = [change(1) and box.snapshot().pause_ms / 1e3 for _ in range(9 + rounds)][9:]
                    times(
                        "the pause from the tenth on: 1 MiB changed, 1 GiB touched, 5 GiB on disk",
                        later,
                        against=usual,
                        at_most=2,
                    )


def wakes(runs):
    with Server(QUIET) as server:
        with Floor() as direct, direct.vm() as (vm, _), server.create() as box:

            async def thaw_and_run():
                await vm.thaw()
                await vm.exercise(["true"])

            pairs = []
            for _ in range(runs + 5):
                direct.do(vm.freeze())
                box.pause()
                pairs.append(
                    (time.sleep(0.02) or direct.timed(thaw_and_run()), time.sleep(0.02) or timed(box.run, ["true"]))
                )
            bare, served = zip(*pairs[5:], strict=True)
            times("floor: thaw and `true`", bare)
            times(f"wake from pause until `true` has returned [{box.runtime}]", served, against=bare, at_most=1.5)
        for mib, memory, count in (
            (20, 1024, max(3, runs // 5)),
            (200, 1024, runs // 25 + 1),
            (1024, 2048, runs // 50 + 1),
        ):
            with server.create(memory_mib=memory) as box:
                changer(box, mib)()
                before, samples = (
                    box.snapshot(),
                    {name: [] for name in ("create", "wake from suspend", "rollback", "one fork")},
                )
                for _ in range(count):
                    samples["create"].append(create_and_run(server, False)[1])
                    box.suspend()
                    samples["wake from suspend"].append(time.sleep(REST) or timed(box.run, ["true"]))
                    samples["rollback"].append(
                        time.sleep(REST)
                        or timed(lambda box=box, before=before: (box.rollback(before), box.run(["true"])))
                    )
                    time.sleep(REST)
                    started = time.perf_counter()
                    with box.fork()[0] as copy:
                        copy.run(["true"])
                        samples["one fork"].append(time.perf_counter() - started)
                times("baseline: create until `true`, no pool", baseline := samples.pop("create"))
                for name, each in samples.items():
                    times(
                        f"{name} until `true`, {mib} MiB changed {label(server, box)}",
                        each,
                        against=baseline,
                        at_most=mib == 20 and 1.3,
                    )


def fork_memory(runs):
    def cost(make):
        with Server(QUIET) as server, ExitStack() as stack:
            changer(parent := stack.enter_context(server.create()), 300)()
            parent.snapshot()
            os.sync()
            before = available_mib()
            for box in make(server, parent):
                stack.enter_context(box).run(["true"])
            time.sleep(1)
            # MemAvailable counts the file that forks share as free, so it is added.
            shared = {
                path.stat().st_ino: path.stat().st_blocks / 2048
                for path in server.path.glob("sandboxes/*/mapped/memory")
            }
            return before - available_mib() + sum(shared.values())

    def separately(server, _):
        boxes = [server.create() for _ in range(10)]
        return [changer(box, 300)() and box for box in boxes]

    forks, separate = cost(lambda _, parent: parent.fork(10)), cost(separately)
    line(
        "ten forks of a process with a 300 MiB heap",
        f"{forks:.0f} MiB; ten separate sandboxes {separate:.0f} MiB",
        forks / separate,
        at_most=1 / 4,
    )


def week(runs):
    from tests.snapshots.week import live_a_week

    with tempfile.TemporaryDirectory() as folder:
        kept, stored, copies = asyncio.run(live_a_week(folder, measure_copies=True))
    figures = f"{len(kept)} snapshots in {stored / 2**20:.0f} MiB; as full copies {copies / 2**20:.0f} MiB"
    line("a week of editing and testing code", figures, stored / copies, at_most=1 / 10)


def with_reflinks(runs):
    """The pauses and wakes again, on XFS in a file. It is mounted where only they see it, which takes root."""
    require_programs(**{"mkfs.xfs": "xfsprogs"})
    script = f"""truncate -s 40G xfs; mkfs.xfs -q xfs; mkdir m; mount -o loop xfs m; mkdir m/images
        cp -a {IMAGES}/kits {IMAGES}/roots m/images; cp {IMAGES.with_name("authority.pem")} m; sync
        export PODBAY_TEST_IMAGES=$PWD/m/images PODBAY_TEST_HOMES=$PWD/m; cd {os.getcwd()}
        {sys.executable} -m bench --runs {runs} snapshots.pauses snapshots.wakes"""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["unshare", "--mount", "sh", "-ec", script], cwd=folder, check=True)


PARTS = [pauses, wakes, with_reflinks, fork_memory, week]
