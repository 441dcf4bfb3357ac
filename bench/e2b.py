"""The same work through E2B's Python client and natively.

A client's own overhead is the processor time that it spends in this process, and is taken off both sides.
"""

import json
import os
import time
from contextlib import contextmanager

import e2b
import e2b_code_interpreter

from bench.core import NO_POOL, REST, stocked
from bench.report import times
from tests.rig import Server

INTERPRETER = "code-interpreter-v1"


@contextmanager
def pointed(config=NO_POOL):
    with Server(config) as server:
        variables = json.loads(server.cli("env", "--json").stdout)
        os.environ.pop("E2B_DEBUG", None)
        os.environ.update({name: value for name, value in variables.items() if name.startswith("E2B_")})
        yield server


def compare(title, runs, native, translated, before=lambda: None, after=lambda result: None):
    samples = {native: ([], []), translated: ([], [])}
    for run in range(-3, runs):
        for work, (whole, served) in samples.items():
            before()
            started, used = time.perf_counter(), time.process_time()
            result = work()
            seconds, own = time.perf_counter() - started, time.process_time() - used
            after(result)
            if run >= 0:
                whole.append(seconds)
                served.append(seconds - own)
    times(f"{title}, native", samples[native][0])
    times(f"{title}, E2B", samples[translated][0], against=samples[native][0])
    times("  less the client, native", samples[native][1])
    times("  less the client, E2B", samples[translated][1], against=samples[native][1], at_most=1.25)


def create(runs):
    with pointed("") as server:
        compare(
            "create from the pool",
            runs,
            lambda: server.create(network="public").delete,
            lambda: e2b.Sandbox.create().kill,
            before=lambda: (stocked(server), time.sleep(REST)),
            after=lambda end: end(),
        )


def inside(runs):
    with pointed() as server, server.create() as box:
        twin, data = e2b.Sandbox.connect(box.id), os.urandom(64 * 1024)
        compare(
            "`true` in a login shell",
            runs,
            lambda: box.run(["/bin/bash", "-l", "-c", "true"], user="user"),
            lambda: twin.commands.run("true"),
        )
        compare(
            "write 64 KiB", runs, lambda: box.files.write("a", data, user="user"), lambda: twin.files.write("a", data)
        )
        compare(
            "read 64 KiB",
            runs,
            lambda: box.files.read_bytes("a", user="user"),
            lambda: twin.files.read("a", format="bytes"),
        )


def run_code(runs):
    with pointed() as server, server.create(INTERPRETER) as box:
        twin = e2b_code_interpreter.Sandbox.connect(box.id)
        compare("run_code('1 + 1')", runs, lambda: box.run_code("1 + 1"), lambda: twin.run_code("1 + 1"))


PARTS = [create, inside, run_code]
