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
