"""Power cuts, in the emulated KVM host: all that its kernel has not sent to its disk is lost."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from podbay import Sandbox
from tests.kvm_host.host import SERVER_ADDRESS, KvmHost

TOKEN = "for-the-emulated-host"
SERVE = f"""
mkdir -p /scratch/home; ln -sfn /scratch/images /scratch/home/images; rm -f /scratch/server.log
export PODBAY_HOME=/scratch/home PODBAY_TOKEN={TOKEN} PODBAY_LISTEN={SERVER_ADDRESS} PODBAY_POOL_SIZE=0
PODBAY_FIRECRACKER_PATH=$PODBAY_TEST_FIRECRACKER python -m podbay serve > /scratch/server.log 2>&1 &
until grep -qs listening /scratch/server.log; do kill -0 $! || {{ cat /scratch/server.log; exit 1; }}; sleep 0.5; done
"""
CUTS = int(os.environ.get("PODBAY_TEST_CUTS", 3))


def test_what_was_acknowledged_outlasts_power_cuts(tmp_path):
    dice = random.Random(1)
    with KvmHost(tmp_path) as host, ThreadPoolExecutor(1) as threads:

        def connect(name):
            return Sandbox.connect(name, url=host.url, token=TOKEN)

        host.run(SERVE, check=True)
        for name in ("running", "suspended"):
            Sandbox.create(name=name, memory_mib=512, url=host.url, token=TOKEN).start("cat", tag="echo")
        for cut in map(str, range(CUTS)):
            running, suspended = connect("running"), connect("suspended")
            for box in (running, suspended):
                box.files.write("/dev/shm/in-memory", cut)
            started = time.monotonic()
            snapshot = running.snapshot()
            duration = time.monotonic() - started
            suspended.suspend()
            running.files.write("/acknowledged", cut)
            running.run(f"printf {cut} > /synced; sync /synced /", check=True)
            unfinished = threads.submit(running.snapshot)
            time.sleep(dice.random() * duration)
            host.pull_plug()
            unfinished.exception()

            host.start()
            host.run(SERVE, check=True)
            running, suspended = connect("running"), connect("suspended")
            assert suspended.info().state == "suspended"
            assert suspended.files.read_text("/dev/shm/in-memory") == cut
            assert [running.files.read_text(path) for path in ("/acknowledged", "/synced")] == [cut, cut]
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
    (tmp_path / "disk").unlink()
