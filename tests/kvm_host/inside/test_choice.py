"""Which runtime a server picks on a host with KVM."""

import json
from pathlib import Path

import pytest

from tests.releases import archive, published
from tests.rig import FIRECRACKER, Home, Server

NO_POOL = "[pool]\nsize = 0"


def downloading(site, runtime="auto"):
    variables = {f"PODBAY_FIRECRACKER_{name.upper()}": value for name, value in site.items()}
    return {"PODBAY_RUNTIME": runtime, "PODBAY_FIRECRACKER_PATH": "", **variables}


def verdict(home):
    return {each["name"]: each for each in json.loads(home.cli("doctor", "--json").stdout)}["runtime"]


@pytest.fixture
def release():
    return archive(Path(FIRECRACKER).read_bytes())


def test_firecracker_is_downloaded_once_and_chosen(release):
    with published(release) as site:
        server = Server(NO_POOL, **downloading(site)).__enter__()
    try:
        with server.create() as box:
            assert (box.runtime, box.run("echo hello").stdout) == ("firecracker", "hello\n")
        assert verdict(server)["detail"] == "firecracker: a guest has booted with KVM on Firecracker 1.12.1"
    finally:
        server.__exit__()


def test_without_firecracker_qemu_runs_with_kvm_and_the_server_says_why(release):
    with published(release) as site, Server(NO_POOL, **downloading(site | {"sha256": "0" * 64})) as server:
        with server.create() as box:
            assert (box.runtime, box.run("echo hello").stdout) == ("qemu", "hello\n")
            descriptors = Path(f"/proc/{server.vmm_pid(box.id)}/fd").iterdir()
            assert "anon_inode:kvm-vm" in {str(each.readlink()) for each in descriptors}
            assert "svm" not in box.run("cat /proc/cpuinfo").stdout.split()
        for said in (server.log, verdict(server)["detail"]):
            assert "Firecracker cannot be used" in said
            assert "its SHA-256 is" in said


def test_an_operator_who_asked_for_firecracker_gets_nothing_else(release):
    with published(release) as site, Home(NO_POOL, **downloading(site | {"sha256": "0" * 64}, "firecracker")) as home:
        result = home.cli("run", "--", "true")
    assert result.returncode == 125
    assert b"the firecracker runtime cannot be used" in result.stderr


def test_a_running_sandbox_is_taken_back_though_the_operators_copy_has_gone(tmp_path):
    (tmp_path / "firecracker").write_bytes(Path(FIRECRACKER).read_bytes())
    with Server(NO_POOL, PODBAY_FIRECRACKER_PATH=str(tmp_path / "firecracker")) as server, server.create() as box:
        (tmp_path / "firecracker").unlink()
        server.restart()
        assert box.run("echo still here").stdout == "still here\n"


def test_an_upgrade_of_firecracker_costs_no_sandbox_or_snapshot_its_memory(tmp_path):
    (program := tmp_path / "firecracker").write_bytes(Path(FIRECRACKER).read_bytes())
    with Server(NO_POOL, PODBAY_FIRECRACKER_PATH=str(program)) as server, server.create() as box:
        box.files.write("/dev/shm/note", "before")
        before = box.snapshot()
        program.write_bytes(program.read_bytes() + b"another build")
        server.restart()
        box.files.write("/dev/shm/note", "after")
        box.suspend()
        assert box.files.read_text("/dev/shm/note") == "after"
        box.rollback(before)
        assert box.files.read_text("/dev/shm/note") == "before"
