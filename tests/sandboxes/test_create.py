import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from podbay import CapacityUnavailable, Conflict, InvalidRequest, NotFound
from tests.rig import Server, until


def test_the_base_template_has_what_it_promises(shared):
    script = """set -e; grep -q trixie /etc/os-release
        which bash python python3 pip node npm git curl ip ps; node -p 6*7; sudo -n id -u"""
    result = shared.run(script, user="user")
    assert (result.stdout.split()[-2:], result.stderr) == (["42", "0"], "")


def test_pip_simply_installs(box):
    box.run(
        """mkdir -p w/a-1.dist-info; cd w; echo 'print("hello")' > a.py; cd a-1.dist-info; touch RECORD
        printf 'Metadata-Version: 2.1\\nName: a\\nVersion: 1\\n' > METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > WHEEL
        cd ..; python -m zipfile -c ../a-1-py3-none-any.whl *; pip install ../a-1-py3-none-any.whl""",
        check=True,
    )
    assert box.run("python -m a").stdout == "hello\n"


def test_sandboxes_share_no_entropy_identity_or_disk_and_know_the_time(server):
    until(lambda: server.status()["pool_ready"] >= 2)
    script = """head -c 16 /dev/urandom | base64; hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id
        test -e /mark && echo shared; touch /mark; date +%s.%N"""
    with ThreadPoolExecutor(4) as threads:
        boxes = list(threads.map(lambda _: server.create(), range(4)))
    assert {box.from_pool for box in boxes} == {True, False}
    facts = []
    for box in boxes:
        with box:
            before = time.time()
            *lines, now = box.run(script).stdout.split()
            assert before - 1 < float(now) < time.time() + 1
            facts += lines
    assert len(set(facts)) == len(facts) == 16


@pytest.mark.parametrize(("cpus", "memory", "disk"), [(2, 512, 300), (1, 1024, 20_000)])
def test_size_is_chosen_for_each_sandbox(server, cpus, memory, disk):
    with server.create(cpus=cpus, memory_mib=memory, disk_mib=disk) as box:
        found = box.run("nproc; free -m | awk '/Mem/ {print $2}'; df -m --output=size / | tail -1").stdout.split()
    assert int(found[0]) == cpus
    assert 0.85 * memory < int(found[1]) <= memory
    assert 0.85 * disk < int(found[2]) <= disk


def test_a_sandbox_is_found_by_id_prefix_or_name(server):
    with server.create(name="a name/with:anything", metadata={"job": 7, "kind": "x=y"}) as box:
        assert {server.connect(each).id for each in (box.id, box.id[:11], box.name)} == {box.id}
        assert [each.id for each in server.sandboxes(metadata={"job": 7, "kind": "x=y"})] == [box.id]
        assert server.sandboxes(metadata={"job": 8, "kind": "x=y"}) == []
        with pytest.raises(Conflict, match="exists already"):
            server.create(name=box.name)
    for gone in (box.id, box.name, "sbx_", ""):
        with pytest.raises(NotFound):
            server.connect(gone)


def test_what_cannot_be_made_is_named(server):
    with pytest.raises(NotFound, match="no template 'nope'; there is base"):
        server.create("nope")
    with pytest.raises(InvalidRequest, match="resources.vcpu"):
        server.create(cpus=0)


def test_a_burst_larger_than_the_pool_all_succeeds(server):
    def work(number):
        with server.create() as box:
            return box.id, box.run(["echo", str(number)]).stdout

    with ThreadPoolExecutor(8) as threads:
        ids, answers = zip(*threads.map(work, range(8)), strict=True)
    assert len(set(ids)) == 8
    assert answers == tuple(f"{number}\n" for number in range(8))


def test_a_full_host_refuses_until_there_is_room():
    with Server("[pool]\nsize = 0\n[limits]\nsandboxes = 1") as server:
        with server.create(), pytest.raises(CapacityUnavailable, match="limits.sandboxes") as raised:
            server.create()
        assert raised.value.retryable
        server.create().delete()


@pytest.mark.parametrize("reserve", ["memory_reserve_mib", "disk_reserve_mib"])
def test_a_host_short_of_memory_or_disk_refuses(reserve):
    with Server(f"[limits]\n{reserve} = 1_000_000_000") as server:
        reply = server.http.post("/v1/sandboxes", json={"template": "base"})
    assert (reply.status_code, reply.headers["retry-after"], reply.json()["retryable"]) == (503, "1", True)
    assert reserve in reply.json()["message"]
