from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import Server, is_alive, until


@pytest.fixture(scope="module")
def own():
    with Server("[pool]\nsize = 1") as server:
        yield server


def test_a_killed_server_is_replaced_with_no_output_lost_or_doubled(own):
    with own.create() as box, ThreadPoolExecutor() as threads:
        ended = box.start("echo before")
        ended.wait()
        process = box.start(
            "for n in $(seq 0 29); do seq ${n}0000 ${n}9999 | sed 's/^0*\\(.\\)/\\1/'; sleep 0.1; done; cat"
        )
        waiting = threads.submit(process.wait)
        for _ in range(3):
            own.restart()
            assert box.run("echo back").stdout == "back\n"
        process.feed("the end\n")
        assert waiting.result().stdout.split("\n") == [*map(str, range(300_000)), "the end", ""]
        assert ended.wait().stdout == "before\n"


def test_a_command_that_ends_while_no_server_runs_keeps_its_status(own):
    with own.create() as box:
        process = box.start("sleep 0.5; echo done; exit 9")
        own.restart()
        result = process.wait()
        assert (result.stdout, result.exit_code) == ("done\n", 9)


def test_the_pool_of_a_killed_server_is_cleared_away(own):
    until(lambda: own.status()["pool_ready"] == 1)
    (folder,) = (own.path / "sandboxes").iterdir()
    pid = own.vmm_pid(folder.name)
    own.restart()
    assert not is_alive(pid)
    assert not folder.exists()


def test_an_idempotency_key_outlives_the_server(own):
    def create():
        return own.http.post("/v1/sandboxes", json={"template": "base"}, headers={"Idempotency-Key": "kept"}).json()

    first = create()
    own.restart()
    assert create() == first
    own.connect(first["sandbox_id"]).delete()


def test_a_paused_and_a_suspended_sandbox_stay_so_and_keep_their_commands(own):
    with own.create() as paused, own.create() as suspended:
        processes = [box.start("echo before; cat") for box in (paused, suspended)]
        paused.pause()
        suspended.suspend()
        own.restart()
        assert [box.info().state for box in (paused, suspended)] == ["paused", "suspended"]
        for process in processes:
            process.feed("after\n")
            assert process.wait().stdout == "before\nafter\n"


def test_stop_suspends_every_sandbox(own):
    with own.create() as box:
        process, pid = box.start("cat"), own.vmm_pid(box.id)
        assert own.cli("stop").returncode == 0
        assert (own.process.wait(), is_alive(pid)) == (0, False)
        own.start()
        assert box.info().state == "suspended"
        process.feed("still here")
        assert process.wait().stdout == "still here"


def test_a_sandbox_whose_vm_went_with_the_server_boots_from_its_disk_and_says_so(own):
    with own.create() as box:
        process = box.start("echo early; cat")
        next(iter(process))
        before = box.snapshot()
        box.files.write("/acknowledged", "yes")
        own.kill_server()
        own.kill_vms()
        # A power cut can leave zeros in any file that was not synced.
        for path in (own.path / "sandboxes" / box.id).glob("**/*"):
            if path.is_file() and path.name != "disk":
                path.write_bytes(bytes(path.stat().st_size))
        own.start()
        until(lambda: box.info().state == "running")
        assert box.files.read_text("/acknowledged") == "yes"
        assert "rolling back to a snapshot brings them back" in box.info().notice
        box.rollback(before)
        process.feed("back")
        assert (process.wait().stdout, box.info().notice) == ("back", None)
