"""Power cuts, in the emulated KVM host: all that its kernel has not sent to its disk is lost."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from podbay import Sandbox, Volume
from tests.kvm_host.host import KvmHost
from tests.kvm_host.test_firecracker import SERVE, TOKEN

CUTS = int(os.environ.get("PODBAY_TEST_CUTS", 3))


def test_what_was_acknowledged_outlasts_power_cuts(tmp_path):
    dice = random.Random(1)
    with KvmHost(tmp_path) as host, ThreadPoolExecutor(1) as threads:

        def connect(name):
            return Sandbox.connect(name, url=host.url, token=TOKEN)

        host.run(SERVE, check=True)
        Volume.create("shared", url=host.url, token=TOKEN)
        for name in ("running", "suspended"):
            Sandbox.create(name=name, volumes={"/v": "shared"}, url=host.url, token=TOKEN).start("cat", tag="echo")
        for cut in map(str, range(CUTS)):
            print(f"cut {cut}, at {time.strftime('%X')}")
            running, suspended = connect("running"), connect("suspended")
            for box in (running, suspended):
                box.files.write("/dev/shm/in-memory", cut)
            started = time.monotonic()
            snapshot = running.snapshot()
            duration = time.monotonic() - started
            suspended.suspend()
            running.files.write("/acknowledged", cut)
            running.run(f"printf {cut} | tee /synced > /v/synced; sync /synced /v/synced /", check=True)
            unfinished = threads.submit(running.snapshot)
            time.sleep(dice.random() * duration)
            host.pull_plug()
            unfinished.exception()

            host.start()
            host.run(SERVE, check=True)
            running, suspended = connect("running"), connect("suspended")
            assert suspended.info().state == "suspended"
            assert suspended.files.read_text("/dev/shm/in-memory") == cut
            assert [running.files.read_text(path) for path in ("/acknowledged", "/synced", "/v/synced")] == [cut] * 3
            assert "processes are gone" in running.info().notice
            assert running.processes() == []
            if running.snapshots()[0].id != snapshot.id:  # one that was recorded is whole, acknowledged or not
                running.rollback(running.snapshots()[0])
            running.rollback(snapshot)
            assert running.files.read_text("/dev/shm/in-memory") == cut
            for box in (running, suspended):
                process = box.process(box.processes()[0].process_id)
                process.write(f"after cut {cut}\n")
                assert any(f"after cut {cut}" in text for text in process)
        assert [copy.files.read_text("/dev/shm/in-memory") for copy in running.fork(2)] == [cut, cut]
    (tmp_path / "disk").unlink()
