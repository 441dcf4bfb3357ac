"""Create, commands, streams, memory and the CLI, through the SDK against a running server."""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import floor
from bench.floor import Floor
from bench.report import line, median, timed, times
from podbay import AsyncSandbox
from podbay.sandboxes.capacity import memory_mib
from tests.rig import Server, until

NO_POOL = "[pool]\nsize = 0"
# Long enough for what the last run left behind, such as a deleted VM's teardown, to be over.
REST = 0.15


def create_and_run(server, pooled):
    time.sleep(REST)
    started = time.perf_counter()
    with server.create() as box:
        created = time.perf_counter()
        box.run(["true"], check=True)
        finished = time.perf_counter()
    assert box.from_pool == pooled
    return created - started, finished - started, box.runtime


def stocked(server, count=4):
    until(lambda: server.status()["pool_ready"] >= count)


def create_from_pool(runs):
    baseline = floor.gvisor(runs)
    times("baseline: gVisor runs /bin/true", baseline)
    with Server() as server:
        created, finished, runtimes = zip(
            *(stocked(server) or create_and_run(server, True) for _ in range(runs)), strict=True
        )
        times(f"create [{runtimes[0]}, pool]", created, against=baseline, at_most=1 / 20)
        times(f"create until `true` has returned [{runtimes[0]}, pool]", finished, against=baseline, at_most=1 / 4)
        with server.create() as box:
            stocked(server)
            alone, beside = [timed(box.run, ["true"]) for _ in range(40)], []
            for _ in range(4):
                server.create().delete()
            while server.status()["pool_ready"] < 4:
                beside.append(timed(box.run, ["true"]))
            times("a command while the pool refills, beside one while it is full", beside, against=alone)
        with ThreadPoolExecutor(20) as threads:
            started = time.perf_counter()
            boxes = list(threads.map(lambda _: server.create(), range(20)))
            seconds = time.perf_counter() - started
        working = sum(box.run(["true"]).exit_code == 0 for box in boxes)
        title = f"20 creates at once [{runtimes[0]}, {sum(box.from_pool for box in boxes)} from the pool]"
        line(title, f"{working} succeeded in {seconds:.2f} s, {20 / seconds:.1f} a second")


def create_without_pool(runs):
    bare, served = [], []
    with Server(NO_POOL) as server, Floor() as direct:
        for _ in range(runs):
            time.sleep(REST)
            with direct.vm() as (_, seconds):
                bare.append(seconds)
            _, seconds, runtime = create_and_run(server, False)
            served.append(seconds)
    times(f"floor: restore and first `true` [{runtime}]", bare)
    times(f"create until `true` has returned [{runtime}, no pool]", served, against=bare, at_most=1.2)


def commands(runs):
    with Server(NO_POOL) as server, Floor() as direct, direct.vm() as (vm, _), server.create() as box:
        twin = direct.do(AsyncSandbox.connect(box.id, url=server.url, token=server.token))
        request = {"json": {"command": ["true"]}, "headers": {"Accept": "text/event-stream"}}
        podbay = [str(Path(sys.executable).with_name("podbay")), "exec", box.id, "--", "true"]
        ways = {
            "floor": lambda: direct.timed(vm.exercise(["true"])),
            "SDK": lambda: timed(box.run, ["true"]),
            "async SDK": lambda: direct.timed(twin.run(["true"])),
            "HTTP, from httpx": lambda: timed(lambda: server.http.post(f"/v1/sandboxes/{box.id}/commands", **request)),
            "python": lambda: timed(subprocess.check_call, [sys.executable, "-c", "pass"]),
            "CLI": lambda: timed(lambda: subprocess.check_call(podbay, env=server.env, stdin=subprocess.DEVNULL)),
        }
        samples = {name: [] for name in ways}
        for _ in range(0, runs, 10):
            for name, way in ways.items():
                samples[name] += [way() for _ in range(12)][2:]
        times(f"floor: one more `true` [{box.runtime}]", samples["floor"])
        times("one more `true`, SDK", samples["SDK"], against=samples["floor"], at_most=1.5)
        for name in ("async SDK", "HTTP, from httpx"):
            times(f"one more `true`, {name}", samples[name], against=samples["floor"])
        times("baseline: python -c pass", samples["python"])
        beyond = (median(samples["CLI"]) - median(samples["floor"])) / median(samples["python"])
        times("podbay exec ID -- true, whole process", samples["CLI"])
        line("the same less the command, in starts of Python", "", beyond, at_most=6)
        for command in ("true", "python3 -c 1"):
            times(f"`{command}` through bash, SDK", [timed(box.run, command) for _ in range(runs // 4 + 1)][1:])

        async def many():
            await asyncio.gather(*(twin.run(["true"], check=True) for _ in range(200)))

        line("200 commands at once, async SDK", f"{direct.timed(many()):.2f} s")


def peak_mib(pid):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def streams(runs):
    pieces, size = [os.urandom(2**20)] * 256, 256
    with Server(NO_POOL) as server, Floor() as direct, direct.vm() as (vm, _), server.create() as box:
        pairs = {
            "file in": (lambda: floor.upload(vm, "/big", pieces), lambda: box.files.write("/big", pieces)),
            "file out": (lambda: floor.download(vm, "/big"), lambda: sum(map(len, box.files.stream("/big")))),
            "output": (lambda: vm.exercise("cat /big"), lambda: box.start("cat /big").wait(capture=False, check=True)),
        }
        before = peak_mib(server.pid)
        for name, (bare, served) in pairs.items():
            rounds = [(direct.timed(bare()), timed(served)) for _ in range(max(1, runs // 20))]
            theirs, ours = (size / median(each) for each in zip(*rounds, strict=True))
            figures = f"{ours:.0f} MiB/s; bare channel {theirs:.0f} MiB/s  n={len(rounds)}"
            line(f"256 MiB of {name} [{box.runtime}]", figures, ours / theirs, at_least=0.5)
        line("the server's peak memory, before and after", f"{before:.0f} and {peak_mib(server.pid):.0f} MiB")
        with tempfile.TemporaryDirectory() as folder:
            for number in range(10_000):
                (path := Path(folder, "in", str(number // 100), str(number))).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(pieces[0][: number % 4000])
            inward = timed(box.files.upload, f"{folder}/in", "/many")
            line(
                "a folder of 10,000 small files, in and out",
                f"{inward:.1f} s and {timed(box.files.download, '/many', f'{folder}/out'):.1f} s",
            )
        times("write a small file, synced", [timed(box.files.write, "/small", "x") for _ in range(runs)])
        times("read a small file", [timed(box.files.read_bytes, "/small") for _ in range(runs)])


def available_mib():
    """MemAvailable, with the free pages that the kernel keeps in lists for each processor and leaves out of it."""
    cached = sum(map(int, re.findall(r"count:\s*(\d+)", Path("/proc/zoneinfo").read_text())))
    return memory_mib("MemAvailable") + cached / 256


def memory(runs):
    for label, config, count in (("no pool", NO_POOL, 0), ("pool", "", 4)):
        with Server(config) as server:
            create_and_run(server, False) if not count else stocked(server)
            time.sleep(2)
            before = available_mib()
            for _ in range(50):
                stocked(server, count)
                box = server.create()
                box.run(["true"], check=True)
            stocked(server, count)
            time.sleep(2)
            each = (before - available_mib()) / 50
        line(
            f"host memory for an idle sandbox, after `true` [{box.runtime}, {label}]",
            f"{each:.1f} MiB",
            each / 45,
            at_most=1,
        )


PARTS = [create_from_pool, create_without_pool, commands, streams, memory]
