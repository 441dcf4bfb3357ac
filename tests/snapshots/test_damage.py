import pytest

from podbay import CapacityUnavailable, OperationFailed
from tests.rig import Server
from tests.snapshots.counter import count, start_counter


def test_a_corrupt_chunk_gives_a_clear_error_and_harms_nothing_else():
    with Server("[pool]\nsize = 0") as server, server.create() as box:
        start_counter(box)
        spoiled = box.snapshot()
        for pack in (server.path / "snapshots").iterdir():
            pack.write_bytes(bytes(pack.stat().st_size))
        count(box, 1)
        for use in (box.rollback, lambda snapshot: box.fork(snapshot=snapshot)):
            with pytest.raises(OperationFailed, match="damaged"):
                use(spoiled)
            assert count(box) == (1, 1)
        box.rollback(box.snapshot())
        assert (count(box), len(server.sandboxes())) == ((1, 1), 1)


def test_a_suspend_does_not_rest_on_a_chunk_that_has_gone_bad_since_it_was_stored():
    with Server("[pool]\nsize = 0") as server, server.create() as box:
        before = box.run("head -c 8M /dev/urandom | tee /dev/shm/noise | sha256sum").stdout
        box.snapshot()
        pack = max((server.path / "snapshots").iterdir(), key=lambda path: path.stat().st_size)
        stored, middle = pack.read_bytes(), box.files.read_bytes("/dev/shm/noise", offset=4 * 2**20, length=64)
        assert middle in stored
        pack.write_bytes(stored.replace(middle, bytes(64)))
        box.suspend()
        assert box.run("sha256sum < /dev/shm/noise").stdout == before


def test_a_full_disk_gives_a_clear_error_and_harms_nothing_else():
    server = Server("[pool]\nsize = 0\n[limits]\ndisk_reserve_mib = 0\n[snapshots]\nbudget_mib = 1000")
    (server.path / "snapshots").mkdir()
    mount = f'mount -t tmpfs -o size=24m none {server.path}/snapshots && exec "$@"'
    server.command = ["unshare", "--mount", "sh", "-c", mount, "sh", *server.command]
    with server, server.create() as box:
        start_counter(box)
        first = box.snapshot()
        count(box, 1)
        box.run("head -c 30M /dev/urandom > /dev/shm/noise")
        for move in (box.snapshot, box.suspend, box.fork, lambda: box.rollback(first)):
            with pytest.raises(CapacityUnavailable, match="disk is full"):
                move()
            assert (box.info().state, count(box)) == ("running", (1, 1))
        box.run("dd if=/dev/zero of=/dev/shm/noise bs=1M count=30 conv=notrunc")
        box.suspend()
        assert count(box) == (1, 1)
