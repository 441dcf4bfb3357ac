"""The short check of real Firecracker that every run makes. Only the server is emulated; its client is out here."""

import os

import pytest

from podbay import Sandbox
from tests.kvm_host.host import SERVER_ADDRESS, KvmHost

TOKEN = "for-the-emulated-host"
SERVE = f"""
mkdir -p /scratch/home; ln -sfn /scratch/images /scratch/home/images; true > /scratch/server.log
export PODBAY_HOME=/scratch/home PODBAY_TOKEN={TOKEN} PODBAY_LISTEN={SERVER_ADDRESS} PODBAY_POOL_SIZE=0
PODBAY_FIRECRACKER_PATH=$PODBAY_TEST_FIRECRACKER python -m podbay serve > /scratch/server.log 2>&1 &
until grep -q listening /scratch/server.log; do kill -0 $! || {{ cat /scratch/server.log; exit 1; }}; sleep 0.5; done
"""

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kvm-host")
    with KvmHost(folder) as running:
        yield running
    (folder / "disk").unlink()


def test_a_kvm_host_runs_and_restores_firecracker_and_a_guests_fsync_outlasts_a_power_cut(host):
    host.run(SERVE, check=True)
    box = Sandbox.create(url=host.url, token=TOKEN)
    assert box.runtime == "firecracker"
    box.files.write("/dev/shm/note", note := os.urandom(16).hex())
    saved = box.snapshot()
    box.files.write("/dev/shm/note", "overwritten")
    box.rollback(saved)
    host.run("sync", check=True)
    assert box.run("dd if=/dev/shm/note of=/note conv=fsync status=none; cat /note").stdout == note
    host.run("echo unsynced > /scratch/lost", check=True)

    host.pull_plug()
    host.start()
    assert "unsynced" not in host.run("cat /scratch/lost").output
    disk = f"/scratch/home/sandboxes/{box.id}/disk"
    host.run(f"e2fsck -fy {disk}")
    assert note in host.run(f"debugfs -R 'cat /files/note' {disk}").output
