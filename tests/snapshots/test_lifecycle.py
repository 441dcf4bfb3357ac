import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from podbay import CapacityUnavailable, Conflict, NotFound, Secret
from tests.rig import Server, is_alive, until
from tests.snapshots.counter import count, start_counter


@pytest.fixture
def counting(box):
    start_counter(box)
    count(box, 1)
    return box


def test_pause_freezes_and_any_use_wakes(server, box):
    box.start("while :; do echo >> /ticks; sleep 0.02; done")
    for use in (lambda: box.run("true"), lambda: box.files.stat("/"), box.wake):
        box.pause()
        box.pause()
        assert box.info().state == "paused"
        assert is_alive(server.vmm_pid(box.id))
        use()
        assert box.info().state == "running"


def test_suspend_frees_the_vm_and_keeps_processes_open_files_and_streams(server, counting):
    process = counting.start("exec 5> /open; rm /open; echo kept >&5; echo before; read x; cat /proc/$$/fd/5; echo $x")
    output = iter(process)
    assert next(output) == "before\n"
    pid = server.vmm_pid(counting.id)
    counting.suspend()
    assert (counting.info().state, is_alive(pid)) == ("suspended", False)
    process.write("after\n")
    assert "".join(output) == "kept\nafter\n"
    before = time.time()
    assert before - 1 < float(counting.run("date +%s.%N").stdout) < time.time() + 1
    assert count(counting) == (1, 1)


def test_rollback_brings_back_memory_and_disk_and_can_be_undone(counting):
    one = counting.snapshot()
    between = datetime.now()  # noqa: DTZ005
    assert count(counting, 1) == (2, 2)
    undo = counting.rollback(one)
    assert count(counting) == (1, 1)
    counting.rollback(undo)
    assert count(counting) == (2, 2)
    counting.rollback(at=between)
    assert count(counting) == (1, 1)
    with pytest.raises(NotFound, match="as old as that"):
        counting.rollback(ago="1d")
    assert [each.kind for each in counting.snapshots() if each.kind != "rolling"] == ["undo"] * 3 + ["manual"]


def test_rollback_revives_a_command_that_had_ended_and_ends_a_later_one(box):
    earlier = box.start("read x; echo $x")
    before = box.snapshot()
    earlier.feed("first\n")
    earlier.wait()
    later = box.start("sleep 1000")
    box.rollback(before)
    with pytest.raises(Conflict, match="rolled back"):
        later.wait()
    earlier.feed("second\n")
    assert earlier.wait().stdout == "first\nsecond\n"


def test_rollback_undoes_writes_that_root_made_behind_the_file_system(box):
    last = "dd if=/dev/vdb iflag=direct bs=1M skip=10000 count=1 status=none | tr -d '\\0'"
    before = box.snapshot()
    box.run("yes | dd of=/dev/vdb iflag=fullblock oflag=direct bs=1M seek=10000 count=1", check=True)
    box.rollback(before)
    assert box.run(last).stdout == ""


def test_rollback_never_brings_back_a_policy_or_a_secret(server):
    Secret.set("old", "value", hosts="api.example.com", url=server.url, token=server.token)
    with server.create(allow=["example.com"], secrets=["old"]) as box:
        before = box.snapshot()
        box.set_network(allow=[])
        box.rollback(before)
        (copy,) = box.fork(snapshot=before)
        with copy:
            for each in (box, copy):
                assert each.info().network == {"allow": [], "deny": [], "network": "none", "secrets": []}
                assert each.run("echo $OLD; getent hosts example.com api.example.com").stdout == "\n"
    Secret.delete("old", url=server.url, token=server.token)


def test_forks_are_unique_before_their_processes_run_again(counting):
    # It never sleeps, so it runs at the first instant that it is let.
    spinner = counting.start(
        """read before < /proc/sys/kernel/hostname; echo ready
        until test -e /go || { read name < /proc/sys/kernel/hostname; test $name != $before; }; do :; done
        head -c 16 /dev/urandom | base64; cat /proc/sys/kernel/{hostname,random/boot_id} /etc/machine-id; date +%s"""
    )
    next(iter(spinner))
    copies = counting.fork(2)
    counting.files.write("/go", "")
    facts = [each.process(spinner.id).wait().stdout.removeprefix("ready\n").split() for each in (counting, *copies)]
    assert len({fact for each in facts for fact in each[:4]}) == 12
    assert [count(each, add) for add, each in enumerate([counting, *copies], 1)] == [(2, 2), (3, 3), (4, 4)]
    for copy in copies:
        copy.delete()


def test_forks_share_one_memory_file_and_no_attach_token(server, box):
    process = box.start("sleep 1000")
    copies = box.fork(2)
    assert len({(server.path / "sandboxes" / each.id / "mapped/memory").stat().st_ino for each in copies}) == 1
    tokens = {
        server.http.get(f"/v1/sandboxes/{each.id}/processes/{process.id}").json()["attach"]["token"]
        for each in (box, *copies)
    }
    assert len(tokens) == 3
    for copy in copies:
        copy.delete()


def test_a_fork_is_all_or_none():
    with Server("[pool]\nsize = 0\n[limits]\nsandboxes = 3") as server, server.create() as box:
        with pytest.raises(CapacityUnavailable):
            box.fork(3)
        with ThreadPoolExecutor() as threads:
            forking = threads.submit(box.fork, 2)
            server.connect(until(lambda: server.sandboxes(state="creating"))[0].id).delete()
            assert forking.exception()
        assert [each.id for each in server.sandboxes()] == [box.id]
        assert len([*(server.path / "sandboxes").iterdir()]) == 1


def test_a_named_snapshot_outlives_its_sandbox_and_is_a_template(server, counting):
    counting.snapshot("prepared")
    unnamed = counting.snapshot()
    for taken in ("prepared", "base"):
        with pytest.raises(Conflict, match=taken):
            counting.snapshot(taken)
    counting.delete()
    with pytest.raises(NotFound):
        server.create(unnamed)
    with server.create("prepared", env={"A": "1"}) as box:
        box.delete_snapshot("prepared")
        box.suspend()
        assert (count(box), box.run("echo $A").stdout) == ((1, 1), "1\n")


def test_a_snapshot_before_every_command_lets_each_be_undone(server):
    with server.create(snapshots="command") as box:
        for step in "abc":
            box.run(f"printf {step} >> /steps")
        box.rollback(next(each for each in box.snapshots() if each.kind == "command"))
        assert box.files.read_text("/steps") == "ab"


def test_diff(box):
    box.run("mkdir -p /w/gone; cd /w; echo 1 | tee same edited removed gone/inner; echo x >> /etc/shells", check=True)
    before = box.snapshot()
    box.run(
        "cd /w; echo 2 > edited; rm -r removed gone; touch new; chmod 600 /etc/issue; mv /etc/skel /w/skel", check=True
    )
    skeleton = ["", "/.bash_logout", "/.bashrc", "/.profile"]
    assert {each.path: each.change for each in box.diff(before)} == {
        **dict.fromkeys(["/etc/issue", "/w/edited"], "modified"),
        **dict.fromkeys(
            ["/w/gone", "/w/gone/inner", "/w/removed", *(f"/etc/skel{each}" for each in skeleton)], "removed"
        ),
        **dict.fromkeys(["/w/new", *(f"/w/skel{each}" for each in skeleton)], "added"),
    }


def test_a_terminal_and_an_upload_survive_twenty_snapshots(box):
    terminal, sent, taken = box.start(["cat"], pty=True), hashlib.sha256(), []

    def pieces():
        for number in range(20):
            sent.update(piece := random.Random(number).randbytes(700_000))
            yield piece
            terminal.write(f"{number}\n")
            taken.append(box.snapshot())

    box.files.write("/upload", pieces())
    terminal.close_stdin()
    assert sorted(terminal.wait().stdout.split()) == sorted([*map(str, range(20))] * 2)
    box.suspend()
    assert box.run(["sha256sum", "/upload"]).stdout.split()[0] == sent.hexdigest()


def test_snapshots_of_a_guest_that_never_stops_writing_are_each_of_one_instant(server):
    script = """
import os
disk, memory, turn = os.open("/data", os.O_RDWR | os.O_CREAT), bytearray(16 << 20), 0
os.write(disk, memory)
print("ready", flush=True)
while not os.path.exists("/stop"):
    start, turn = turn * 7919 % 256 << 16, turn + 1
    memory[start : start + 65536] = os.urandom(8) * 8192
    os.pwrite(disk, memory[start : start + 65536], start)
    if turn % 4 == 0:
        os.fsync(disk)
os.fsync(disk)
os.posix_fadvise(disk, 0, 0, os.POSIX_FADV_DONTNEED)
print(os.pread(disk, 16 << 20, 0) == memory)"""
    with server.create(cpus=2, memory_mib=512, disk_mib=300) as box:
        process = box.start(["python3", "-c", script])
        next(iter(process))
        for snapshot in [box.snapshot() for _ in range(6)][1::2]:
            with box.fork(snapshot=snapshot)[0] as copy:
                copy.files.write("/stop", "")
                assert copy.process(process.id).wait().stdout == "True\n"


def test_a_sandbox_whose_vm_died_can_be_booted_or_rolled_back(counting):
    before = counting.snapshot()
    counting.files.write("/after", "synced")
    with pytest.raises(Conflict):
        counting.run("echo b > /proc/sysrq-trigger")
    undo = counting.rollback(before)
    assert count(counting) == (1, 1)
    counting.rollback(undo)
    assert counting.files.read_text("/after") == "synced"
    assert "its processes are not" in counting.info().notice


def test_stop_keeps_the_files_and_the_name_but_not_the_processes(counting):
    script = "cat /etc/hostname /etc/machine-id /proc/sys/kernel/{hostname,random/boot_id} /etc/hosts"
    counting.files.write("/etc/hosts", "192.0.2.1 mine\n", append=True)
    before, process = counting.run(script).stdout.splitlines(), counting.start("sleep 1000")
    counting.stop()
    with pytest.raises(Conflict, match="stopped"):
        process.wait()
    after = counting.run(script).stdout.splitlines()
    assert [old == new for old, new in zip(before, after, strict=True)] == [True] * 3 + [False] + [True] * 4
    counting.files.write("/new", "kept")
    counting.suspend()
    assert counting.run("cat /count /new").stdout == "1\nkept"


def test_the_cli(server, counting):
    def cli(*words):
        result = server.cli(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    snapshot = cli("snapshot", counting.id).strip()
    count(counting, 1)
    assert cli("diff", counting.id, snapshot[:12]) == "modified /count\n"
    for move in ("pause", "suspend", "wake"):
        cli(move, counting.id)
    copies = cli("fork", counting.id, "-n", "2").split()
    cli("rollback", counting.id, snapshot)
    assert [count(server.connect(each)) for each in (counting.id, *copies)] == [(1, 1), (2, 2), (2, 2)]
    cli("rm", *copies)
    assert snapshot in cli("snapshots", counting.id)
    cli("snapshots", "--rm", snapshot)
    assert snapshot not in cli("snapshots", counting.id, "--json")
    assert "snapshots" in cli("df")
