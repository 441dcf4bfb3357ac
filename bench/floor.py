"""The baselines: gVisor, and Podbay's own VM driven directly, with no server, database, HTTP or new identity."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from bench.report import timed
from podbay import wire
from podbay.machine.driver import Shape
from podbay.machine.vm import Vm
from tests import rig
from tests.rig import require_programs


def gvisor(runs):
    require_programs(runsc="runsc")
    with tempfile.TemporaryDirectory() as folder:
        process = {"args": ["/bin/true"], "cwd": "/", "user": {"uid": 0, "gid": 0}}
        spec = {"ociVersion": "1.0.0", "process": process, "root": {"path": "/", "readonly": True}}
        Path(folder, "config.json").write_text(json.dumps(spec))
        runsc = [
            "runsc",
            f"--root={folder}/state",
            "--network=none",
            "--ignore-cgroups",
            *["--rootless"] * bool(os.geteuid()),
        ]
        return [timed(subprocess.check_call, [*runsc, "run", f"--bundle={folder}", f"b{n}"]) for n in range(runs)]


class Floor(ExitStack):
    def __init__(self, shape=None):
        super().__init__()
        self.do = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        catalog = rig.catalog()
        self.callback(lambda: self.do(catalog.close()))
        self.origin = self.do(catalog.origin("base", shape or Shape()))

    def timed(self, coroutine):
        """Seconds that it took, leaving out the start and stop of the event loop."""

        async def measure():
            started = time.perf_counter()
            await coroutine
            return time.perf_counter() - started

        return self.do(measure())

    @contextmanager
    def vm(self):
        """A restored VM that has run `true`, and how long that took."""
        folder, made = Path(tempfile.mkdtemp()), []

        async def start():
            made.append(await Vm.restore(self.origin.driver, folder, self.origin.blueprint, self.origin.saved))
            await made[0].exercise(["true"])

        try:
            seconds = self.timed(start())
            yield made[0], seconds
        finally:
            for vm in made:
                self.do(vm.destroy())
            shutil.rmtree(folder)


async def upload(vm, path, pieces):
    with await vm.channel.open("write", path=path) as stream:
        for piece in pieces:
            await stream.send_data(piece)
        await stream.send(wire.END)
        await stream.note()


async def download(vm, path):
    with await vm.channel.open("read", path=path) as stream:
        await stream.note()
        async for _ in stream.data():
            pass
