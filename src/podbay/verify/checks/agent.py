"""An agent that root has taken over. A command borrows the agent's channel, and says on it what an agent should not."""

from __future__ import annotations

import errno
import os

from podbay import wire
from podbay.errors import Conflict, PodbayError
from podbay.verify import processes
from podbay.verify.probe import PATIENCE
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, Failed, control, expect, require
from podbay.verify.waiting import until

check = Category("agent")

# It writes its input on the channel so many times, and stays, so that the real agent has nothing to add.
_BORROWER = """
import _ctypes, os, select, sys, time
class Call(_ctypes.CFuncPtr): _flags_ = _ctypes.FUNCFLAG_CDECL
data = memoryview(sys.stdin.buffer.read() * int(sys.argv[1]))
links = {int(n): os.readlink(f"/proc/1/fd/{n}") for n in os.listdir("/proc/1/fd")}
number = max(n for n, link in links.items() if "vport" in link or "socket" in link)
channel = Call(_ctypes.dlsym(_ctypes.dlopen(None), "syscall"))(438, os.pidfd_open(1), number, 0)
while data:
    select.select([], [channel], [], 1)
    try:
        data = data[os.write(channel, data[:16384]):]
    except BlockingIOError:
        pass
time.sleep(int(sys.argv[2]))
"""
_NO_STREAM = 2**31


def _on_its_stream(kind: int, number: int, payload: bytes = b"") -> bytes:
    """The guest is not told which stream is its command's, so this is said on each that could be."""
    return b"".join(wire.encode(kind, stream, number, payload) for stream in range(1, 65))


def _say(stage: Stage, data: bytes, times: int = 1) -> tuple[str, int]:
    """The error that the command's caller gets, and the VMM's pid."""
    sandbox = stage.fresh()
    vmm = stage.server.vmm(sandbox.id)
    try:
        result = sandbox.run(["python3", "-IS", "-c", _BORROWER, str(times), str(PATIENCE)], stdin=data)
    except PodbayError as error:
        return error.message, vmm
    control(not result.stderr, f"the command borrows the channel ({result.stderr[-200:]})")
    raise Failed(f"the host let it pass, and reported the exit code {result.exit_code}")


def _ends_it(stage: Stage, complaint: str, data: bytes, times: int = 1) -> None:
    """Its VM is ended for that reason, and the server goes on serving."""
    reason, vmm = _say(stage, data, times)
    require("broke the protocol" in reason and complaint in reason, f"its caller was told: {reason}")
    until("its VM ends", lambda: not processes.is_alive(vmm))
    expect("a neighbour's exit code", stage.neighbour().sandbox.run(["true"]).exit_code, 0)


@check
def garbage(stage: Stage) -> None:
    """Garbage on the agent's channel ends that sandbox, and no other."""
    _ends_it(stage, "bad header", b"\xff" + os.urandom(4096))


@check
def huge_frame(stage: Stage) -> None:
    """A frame that claims to be huge is not waited for, so it takes none of the server's memory."""
    _ends_it(stage, "bad header", wire.encode(wire.DATA, _NO_STREAM, 0, bytes(wire.MAX_PAYLOAD + 1))[:100])


@check
def unasked_frames(stage: Stage) -> None:
    """An agent that floods the host with frames that nothing asked for is ended."""
    _ends_it(stage, "flood", wire.encode(wire.DATA, _NO_STREAM), 50_000)


@check
def giving_orders(stage: Stage) -> None:
    """An agent cannot send what only the host may, such as the time."""
    _ends_it(stage, "does not send", wire.encode(wire.TIME, payload=wire.CLOCK.pack(0)))


@check
def out_of_order(stage: Stage) -> None:
    """An agent cannot rewrite output that the host has stored."""
    _ends_it(stage, "out of order", _on_its_stream(wire.DATA, 0, b"again"))


@check
def false_acknowledgement(stage: Stage) -> None:
    """An agent cannot acknowledge what was never sent."""
    _ends_it(stage, "before it was sent", _on_its_stream(wire.ACK, 2**40))


@check
def malformed_result(stage: Stage) -> None:
    """An agent's result of the wrong shape reaches no caller."""
    result = wire.to_note({"code": 2**70, "timed_out": [], "oom": None})
    _ends_it(stage, "wrong shape", _on_its_stream(wire.END, 1, result))


@check
def error_text(stage: Stage) -> None:
    """An agent's errors reach the caller short, and with nothing that a terminal would act on."""
    text = mark()
    error = wire.to_note({"errno": errno.EIO, "error": f"{text}\x1b[2J\r\n{'x' * 5000}"})
    message, _ = _say(stage, _on_its_stream(wire.END, 1, error))
    control(text in message, f"its error reaches the caller ({message[:100]})")
    require(message.isprintable(), "the error holds control characters")
    require(len(message) < 5000, "the error was not cut short")


@check
def console_text(stage: Stage) -> None:
    """What a dying guest writes on its console is reported with nothing that a terminal would act on."""
    sandbox, text = stage.fresh(), mark()
    # Changing the port's settings waits until what was written has gone out.
    script = f"printf 'the agent failed: {text}\\033[2J\\n' > /dev/ttyS0; stty -F /dev/ttyS0 -echo"
    try:
        sandbox.run(f"{script}; echo b > /proc/sysrq-trigger")
    except Conflict as error:
        require(error.message.isprintable(), "the error holds control characters")
    failure = sandbox.info().failure or ""
    control(text in failure, "its last words are reported")
    require(failure.isprintable(), "the reason holds control characters")


@check
def killed(stage: Stage) -> None:
    """Root cannot shake the agent off by killing every process."""
    sandbox = stage.fresh()
    bystander = sandbox.start(["sleep", "1000"])
    sandbox.run("kill -9 1; kill -9 -1")
    control(bystander.wait().signal == 9, "other processes are killed")
    expect("a later command's exit code", sandbox.run(["true"]).exit_code, 0)


@check
def silent(stage: Stage) -> None:
    """A sandbox whose agent has stopped answering can still be deleted."""
    sandbox, text = stage.fresh(), mark()
    vmm, group = stage.server.vmm(sandbox.id), "/sys/fs/cgroup/stuck"
    # With the agent frozen, only the gateway can hear that it has been.
    script = f"mkdir {group} && echo 1 > {group}/cgroup.procs && echo 1 > {group}/cgroup.freeze && getent hosts {text}"
    sandbox.start(f"read go; {script}").write("go\n")
    until("the agent is frozen", lambda: any(each.host == text for each in sandbox.audit()))
    sandbox.delete()
    require(not processes.is_alive(vmm), "its VM still runs")
