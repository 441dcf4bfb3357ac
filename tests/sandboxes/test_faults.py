import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from podbay import Conflict, OperationFailed
from tests.rig import Server, descendants, is_alive, until

SMALL = {"cpus": 2, "memory_mib": 512, "disk_mib": 300}


@pytest.fixture
def small(server):
    with server.create(**SMALL) as box:
        yield box


@pytest.mark.parametrize("ending", ["", "; exit $?"])
def test_an_out_of_memory_kill_is_reported_as_one(small, ending):
    result = small.run(f"python3 -c 'hog = b\"x\" * 490 * 2**20'{ending}")
    assert (result.exit_code, result.out_of_memory) == (137, True)
    assert small.run("kill -9 $$").out_of_memory is False


def test_the_agent_answers_when_the_disk_is_full(small):
    small.files.write("/kept", "old")
    assert "No space" in small.run("fallocate -l 1G /full; cat /dev/zero >> /full").stderr
    with pytest.raises(OperationFailed, match="/kept: No space left"):
        small.files.write("/kept", bytes(20_000_000))
    assert small.files.read_text("/kept") == "old"
    small.files.remove("/full")
    small.files.write("/kept", "new")


def test_the_agent_answers_when_a_command_has_used_up_its_process_ids(small):
    script = """
import _thread, time
_thread.stack_size(65536)
try:
    while True:
        _thread.start_new_thread(time.sleep, (10000,))
except RuntimeError:
    print("exhausted", flush=True)
time.sleep(10000)"""
    hog = small.start(["python3", "-c", script])
    assert "exhausted" in next(iter(hog))
    assert small.run("echo alive").stdout == "alive\n"
    hog.kill()
    assert hog.wait().signal == signal.SIGKILL


def test_the_agent_survives_root_killing_everything_and_removing_its_files(box):
    box.run("pkill -9 python; kill -9 1; kill -9 -1; ip link set eth0 down; rm -rf /usr/lib/python3* /etc /lib64")
    box.files.write("/still", "here")
    assert box.files.read_text("/still") == "here"


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        (None, "killed on the host by signal 9"),
        ("echo c > /proc/sysrq-trigger", "Kernel panic"),
        ("echo b > /proc/sysrq-trigger", "shut down or rebooted"),
    ],
)
def test_a_vm_that_dies_fails_its_open_calls_with_the_reason(server, box, cause, reason):
    process, watch = box.start(f"read go; {cause}"), box.files.watch("/tmp")
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(process.wait), threads.submit(next, watch)]
        if cause:
            process.write("go\n")
        else:
            os.kill(server.vmm_pid(box.id), signal.SIGKILL)
        for call in [*calls, threads.submit(process.wait)]:
            with pytest.raises(Conflict, match=reason):
                call.result()
    assert box.info().state == "failed"
    assert reason in box.info().failure


@pytest.mark.parametrize(
    "payload",
    ["os.urandom(4096)", "struct.pack('<BIQI4s', 3, 999999, 0, 0, b'\\xb7\\x0d\\xba\\x79') * 100"],
    ids=["garbage", "flood"],
)
def test_root_writing_on_the_agents_channel_ends_that_sandbox_and_nothing_else(box, shared, payload):
    script = f"""
import ctypes, os, struct, time
links = {{int(n): os.readlink(f"/proc/1/fd/{{n}}") for n in os.listdir("/proc/1/fd")}}
number = max(n for n, link in links.items() if "vport" in link or "socket" in link)
channel = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), number, 0)
for _ in range(100000):
    try:
        os.write(channel, {payload})
    except BlockingIOError:
        time.sleep(0.01)"""
    with pytest.raises(Conflict, match="its agent broke the protocol"):
        box.run(["python3", "-c", script])
    assert shared.run("echo fine").stdout == "fine\n"


def test_delete_works_in_every_state_and_leaves_nothing():
    with Server("[pool]\nsize = 0") as server:

        def holdings():
            links = [os.readlink(path) for path in Path(f"/proc/{server.pid}/fd").iterdir() if path.exists()]
            unix = Path(f"/proc/{server.pid}/net/tcp").read_text()
            own = [link for link in links if not (link.startswith("socket:") and f" {link[8:-1]} " in unix)]
            # The database opens a second connection at its first checkpoint, whenever that comes.
            own = [link for link in own if "podbay.db" not in link]
            return len(own), len(descendants(server.pid)), [*(server.path / "sandboxes").iterdir()]

        with server.create() as first:
            first.audit()  # the gateway has started by now
        before = holdings()
        idle, busy, stopped, dead = boxes = [server.create() for _ in range(4)]
        pids = [server.vmm_pid(box.id) for box in boxes]
        flood, _ = busy.start("yes"), busy.files.watch("/")
        os.kill(pids[2], signal.SIGSTOP)
        os.kill(pids[3], signal.SIGKILL)
        until(lambda: dead.info().state == "failed")
        with ThreadPoolExecutor() as threads:
            hung, reading = threads.submit(stopped.run, "true"), threads.submit(flood.wait, capture=False)
            until(stopped.processes)
            list(threads.map(lambda box: box.delete(), [*boxes, idle, busy]))
            assert "deleted" in str(hung.exception())
            assert reading.exception()
        assert not any(map(is_alive, pids))
        until(lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)))
        assert server.sandboxes() == []
