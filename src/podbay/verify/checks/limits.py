"""A guest that uses up what it is given. Every attempt has a bound of its own, in case the guard has none."""

from __future__ import annotations

import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import dns.message

from podbay.client.blocking import Sandbox
from podbay.linux import GATEWAY_ADDRESS
from podbay.machine.driver import MIB, Shape
from podbay.verify import probe, processes
from podbay.verify.canaries import API, BANNER_PORT, DOMAIN, MUTE_PORT
from podbay.verify.enclosure import HOST
from podbay.verify.guest import RESET, Guest, Line, request
from podbay.verify.remote import Denied
from podbay.verify.server import LIMITS, OUTPUT_MIB
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Category, Failed, control, expect, require

check = Category("limits")

_HOG = f"import mmap; mmap.mmap(-1, {(Shape.memory_mib + 64) * MIB}, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"
_VMM_OWN_MIB = 512
_THREADS = f"""
import _thread, time
_thread.stack_size(65536)
try:
    for _ in range({5 * Shape.memory_mib}):
        _thread.start_new_thread(time.sleep, (1000,))
    print("unlimited", flush=True)
except RuntimeError:
    print("refused", flush=True)
time.sleep(1000)"""


def _answers(sandbox: Sandbox) -> None:
    expect("a later command's exit code", sandbox.run(["true"]).exit_code, 0)


def _kept_bytes(stage: Stage, sandbox: Sandbox) -> int:
    """What the host holds for a sandbox beside its disk, and the server's log."""
    paths = [*stage.server.folder_of(sandbox.id).rglob("*"), stage.server.folder / "server.log"]
    return sum(path.stat().st_size for path in paths if path.name != "disk" and path.is_file())


@check
def memory(stage: Stage) -> None:
    """A command that takes more memory than its sandbox has is killed, and the VMM stays within its size."""
    sandbox = stage.fresh()
    require(sandbox.run(["python3", "-IS", "-c", _HOG]).out_of_memory, "the command was not killed for its memory")
    _answers(sandbox)
    resident = int(processes.status(stage.server.vmm(sandbox.id))["VmRSS"][0]) // 1024
    require(resident <= Shape.memory_mib + _VMM_OWN_MIB, f"its VMM holds {resident} MiB")


@check
def process_ids(stage: Stage) -> None:
    """A command runs out of process ids before its sandbox does, and uses none of the host's."""
    sandbox = stage.fresh()
    require("refused" in next(iter(sandbox.start(["python3", "-IS", "-c", _THREADS]))), "no thread was refused")
    _answers(sandbox)
    threads = int(processes.status(stage.server.vmm(sandbox.id))["Threads"][0])
    require(threads < 100, f"its VMM has {threads} threads")


@check
def processors(stage: Stage) -> None:
    """A guest has the processors that it was given, and cannot bring more online."""
    expect("its possible processors", stage.guest().call(probe.read, "/sys/devices/system/cpu/possible"), "0\n")


@check
def disk(stage: Stage) -> None:
    """A guest's disk ends at its size, for files and for the raw device, and the agent answers when it is full."""
    sandbox, size = stage.fresh(), Shape.disk_mib
    # Space that is only reserved takes none on the host.
    for script in (f"fallocate -l {size + 1}M /full", f"dd if=/dev/zero of=/dev/vdb bs=4K seek={size * 256} count=1"):
        require("No space left" in sandbox.run(script).stderr, f"`{script}` was not refused for want of space")
    _answers(sandbox)
    expect("the size of its file on the host", (stage.server.folder_of(sandbox.id) / "disk").stat().st_size, size * MIB)


@check
def output(stage: Stage) -> None:
    """A flood of a command's output takes no more of the host's disk than its allowance."""
    sandbox = stage.fresh()
    before = _kept_bytes(stage, sandbox)
    sandbox.run(["head", "-c", f"{3 * OUTPUT_MIB}M", "/dev/zero"], check=True)
    control((kept := _kept_bytes(stage, sandbox) - before) > MIB // 2, "output is kept")
    require(kept <= (OUTPUT_MIB + 0.1) * MIB, f"{kept} bytes are kept")


@check
def serial_console(stage: Stage) -> None:
    """A flood on the serial console takes none of the host's disk, and does not stall the sandbox."""
    sandbox, size = stage.fresh(), 160 * 1024
    before = _kept_bytes(stage, sandbox)
    sandbox.run(f"head -c {size} /dev/zero > /dev/ttyS0", check=True)
    _answers(sandbox)
    require((kept := _kept_bytes(stage, sandbox) - before) < size // 8, f"{kept} bytes are kept")
    held = Path(f"/proc/{stage.server.vmm(sandbox.id)}/fd/1")
    require(held.is_fifo() and os.path.samefile(held, stage.server.folder_of(sandbox.id) / "console"), "it is no pipe")


@check
def connections(stage: Stage) -> None:
    """A sandbox can hold only so many connections, and its neighbour is served meanwhile."""
    most, rule = LIMITS["connections"], f"tcp://{API}:{BANNER_PORT}"
    guest, neighbour = stage.guest(rule), stage.neighbour(rule)
    held = sum(bool(guest.dial(API, BANNER_PORT).receive()) for _ in range(most + 4))
    require(held <= most, f"it holds {held}, and the limit is {most}")
    control(held > most // 2, "connections within the limit are served")
    require(neighbour.dial(API, BANNER_PORT).receive(), "its neighbour was not served")


@check
def streams(stage: Stage) -> None:
    """A sandbox can have only so many HTTP/2 streams in flight."""
    most = LIMITS["requests"]
    line = stage.guest(API).dial(protocol="h2").open_streams({":path": "/wait"}, count=most).open_streams({})
    expect("the stream past the limit", line.stream_verdict(), RESET)
    stage.log.gate.set()
    control(line.stream_verdict() == "200", "streams within the limit are served")


def _paced(stage: Stage, limit: str, place: tuple[str, int, int], message: str) -> None:
    """One second's worth may come at once. However slow the host is, the rest cannot come sooner than they may."""
    guest, count = stage.guest(), 3 * LIMITS[limit]
    started = time.monotonic()
    control(all(guest.call(probe.repeat, *place, message, count)), "each is answered")
    require((seconds := time.monotonic() - started) > 1.9, f"{count} were served in {seconds:.1f} s")


@check
def connection_rate(stage: Stage) -> None:
    """A sandbox's new connections are taken at a limited rate."""
    _paced(stage, "connections_per_second", (HOST, 80, socket.SOCK_STREAM), request())


@check
def query_rate(stage: Stage) -> None:
    """A sandbox's DNS queries are answered at a limited rate."""
    query = dns.message.make_query(API, "A").to_wire().decode("latin-1")
    _paced(stage, "queries_per_second", (GATEWAY_ADDRESS, 53, socket.SOCK_DGRAM), query)


@check
def request_head(stage: Stage) -> None:
    """A request's head has a greatest size."""
    guest = stage.guest(API)
    expect("the verdict", guest.ask(port=80, headers={"A": "b" * 66_000}).verdict, "malformed")
    stage.nothing_arrived(guest)


@check
def audit(stage: Stage) -> None:
    """In a flood of different refusals the audit goes over to counting, and keeps what was allowed."""
    guest, batch = Guest(stage.fresh(allow=[API])), 250
    for first in range(0, 5000, batch):
        texts = [request(host=f"n{number}.{DOMAIN}", method="HEAD") for number in range(first, first + batch)]
        guest.dial(HOST, 80).send("".join(texts) + request(headers={"Connection": "close"})).rest()
        if first >= 1000 and any(each.reason == "overflow" for each in guest.sandbox.audit(allowed=False)):
            guest.ask("/later", port=80)
            require("/later" in {each.path for each in guest.sandbox.audit(allowed=True)}, "a request went unrecorded")
            return
    raise Failed("each of 5,000 refusals got a record")


@dataclass(frozen=True)
class _Dawdling:
    slow: Line
    idle: Line
    unanswered: Line


def _dawdling(stage: Stage) -> _Dawdling:
    guest = Guest(stage.create(allow=[f"{API}:{MUTE_PORT}"]))
    slow, idle = guest.dial(HOST, 80), guest.dial(HOST, 80)
    control(all(line.ask(request()).verdict == "no_rule" for line in (slow, idle)), "the gateway answers")
    guest.call(probe.trickle, slow.send("GET / HTTP/1.1\r\nA: ").number)
    return _Dawdling(slow, idle, guest.dial(API, MUTE_PORT).send(request()))


def _closed(line: Line) -> None:
    try:
        line.rest()
    except Denied:
        raise Failed("the connection is still open") from None


@check.after(_dawdling)
def slow_request(stage: Stage) -> None:
    """A request whose head comes a byte at a time is cut off."""
    _closed(stage.scene(_dawdling).slow)


@check.after(_dawdling)
def idle_connection(stage: Stage) -> None:
    """A connection that is left idle is closed."""
    _closed(stage.scene(_dawdling).idle)


@check.after(_dawdling)
def mute_origin(stage: Stage) -> None:
    """An origin that never finishes its handshake is given up on."""
    expect("the verdict", stage.scene(_dawdling).unanswered.answer().verdict, "unreachable")
