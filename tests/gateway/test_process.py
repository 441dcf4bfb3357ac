"""The gateway's jail, and what holds when the gateway or the server dies."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import podbay
from podbay.errors import FailedPrecondition, OperationFailed
from podbay.gateway import Authority, Gateway, Settings, child, jail
from podbay.verify.processes import gateway_under, status
from tests.gateway.guest import meanwhile
from tests.gateway.world import BANNER_PORT
from tests.rig import is_alive, until

API = "https://api.example.com"
SERVER = """
import asyncio, os, sys
from podbay.gateway import Authority, Gateway, Settings

async def main():
    async with Gateway(Settings(), Authority.create(), print):
        print(os.getpid(), sorted({"h2", "dns"} & set(sys.modules)), flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""
CONFINED = """
import os, socket, threading
from podbay.gateway.proxy import seccomp

seccomp.confine()
for attempt in (
    socket.socket, lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM), socket.socketpair,
    threading.Thread().start,
    lambda: socket.socket(socket.AF_UNIX), lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15), lambda: socket.socket().listen(),
    os.fork, lambda: os.execv("/bin/true", ["true"]), lambda: os.kill(os.getpid(), 0),
):
    try:
        attempt()
        print("passes")
    except OSError as error:
        print(error.errno)
"""


def handle():
    return Gateway(Settings(), Authority.create(), print)


def test_its_filter_leaves_ip_sockets_and_threads_and_takes_the_rest(world):
    printed = subprocess.check_output([sys.executable, "-c", CONFINED], text=True)
    assert printed.split() == ["passes"] * 4 + ["38"] * 7


@pytest.mark.parametrize("user", [0, 12345])
def test_it_starts_for_any_user_and_dies_with_the_server(world, user):
    # The interpreter may be under a home folder that is closed to the user, so the user gets a view of its own.
    code = [Path(sys.base_prefix), Path(sys.prefix), Path(podbay.__file__).parent.parent]
    view = [shutil.which("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", str(Path.home())]
    for path in code:
        view += [word for parent in reversed(path.parents[:-1]) for word in ("--dir", parent)]
        view += ["--ro-bind", path, path]
    view += ["--chdir", "/", "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all"]
    with subprocess.Popen([*view * bool(user), sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        pid, heavy_imports = server.stdout.readline().split()
        try:
            process = gateway_under(int(pid))
            found = status(process.name)
        finally:
            os.kill(int(pid), signal.SIGKILL)
    assert (found["Uid"][0] != "0", int(found["CapPrm"][0], 16), heavy_imports) == (True, 0, b"[]")
    until(lambda: not is_alive(process.name))


async def test_a_gateway_that_cannot_start_fails_the_start(world, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(FailedPrecondition, match="bubblewrap"):
        patch.setenv("PATH", "")
        await handle().__aenter__()
    monkeypatch.setattr(jail, "command", lambda: ["/bin/false"])
    with pytest.raises(OperationFailed, match="the gateway process ended"):
        await handle().__aenter__()


async def test_a_call_that_a_stuck_gateway_ignores_returns_only_once_it_is_dead(world, monkeypatch):
    async with handle() as gateway:
        stuck = gateway_under(gateway.pid)
        os.kill(int(stuck.name), signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(child, "_PATIENCE", 0.5)
            await gateway.flush()
        assert not (stuck / "fd" / "0").exists()
        await asyncio.to_thread(until, lambda: gateway.pid)


def test_a_dead_gateway_stops_traffic_and_returns_with_the_latest_terms(host, box, world):
    box.allow("api.example.com", f"tcp://*.example.com:{BANNER_PORT}")
    cached = box.shell("getent ahostsv4 db.example.com").split()[0]
    waiting = meanwhile(box.status, f"{API}/wait")
    until(lambda: world.log.requests and box.audit())
    os.kill(int(host.gateway.name), signal.SIGKILL)
    box.allow("second.example.com", f"tcp://*.example.com:{BANNER_PORT}")
    assert waiting.result() == "000"
    assert box.status("https://second.example.com") == "200"
    assert box.status(API) == "403 no_rule"
    assert box.banner(cached) == "hello\n"


def test_a_dead_server_stops_traffic_and_the_next_has_the_same_rules_secrets_and_audit(host, box, world):
    host.secret("kept", "the-kept-value", "api.example.com")
    box.allow(f"tcp://*.example.com:{BANNER_PORT}", deny=["DELETE api.example.com"], secrets=["kept"])
    cached = box.shell("getent ahostsv4 db.example.com").split()[0]
    process = box.sandbox.start(f"curl -sS {API}/wait")
    until(lambda: world.log.requests and box.audit("http"))
    before, gateway = box.audit(), host.gateway
    host.kill_server()
    until(lambda: not is_alive(gateway.name))
    host.start()
    assert process.wait().exit_code != 0
    assert box.audit()[: len(before)] == before
    assert box.shell(f'curl -sS -H "Authorization: $KEPT" {API}/after') == "ok"
    assert box.status("-X", "DELETE", API) == "403 deny_rule"
    assert (box.banner(cached), box.curl("https://example.com").exit_code) == ("hello\n", 6)
    assert [(seen.target, seen.all("authorization")) for seen in world.log.requests] == [
        ("/wait", []),
        ("/after", ["the-kept-value"]),
    ]


def test_deleting_a_sandbox_frees_every_descriptor(host, world):
    def descriptors():
        return len(list((host.gateway / "fd").iterdir()))

    before = descriptors()
    with host.guest(allow=["*.example.com"]) as box:
        box.sandbox.start(f"curl -sS https://h2.example.com {API} http://api.example.com {API}/wait")
        until(lambda: "/wait" in world.log.targets)
    # libuv keeps one spare descriptor once it has had a connection.
    until(lambda: descriptors() <= before + 1)
