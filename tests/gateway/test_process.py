"""The jail, restarts, the operator's settings, and limits."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import podbay
from podbay.errors import Conflict, FailedPrecondition, NotFound, OperationFailed
from podbay.gateway import Limits, Policy, Secret, child, jail
from podbay.gateway.aliases import alias
from tests.gateway.rig import innermost, status, until
from tests.gateway.world import BANNER_PORT, ORIGIN, PROXY_PORT

API = "https://api.example.com"
SERVER = """
import asyncio, sys
from podbay.gateway import Authority, Gateway, Settings

async def main():
    async with Gateway(Settings(), Authority.create(), print) as gateway:
        print(gateway.pid, sorted({"h2", "dns"} & set(sys.modules)), flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""


def banner(host):
    return f"print(socket.create_connection(('{host}', {BANNER_PORT}), 10).recv(6))"


def ended(process):
    try:
        return status(process)["State"][0] == "Z"
    except OSError:
        return True


async def test_the_process_has_no_privilege_and_sees_only_code(rig, box, tmp_path):
    await box.allow(secrets=[Secret.parse("token", "the-value", ["api.example.com"])])
    found, root = status(rig.process), rig.process / "root"
    assert set(found["Uid"] + found["Gid"]) == {"65534"}
    assert (int(found["CapPrm"][0], 16), found["NoNewPrivs"], found["Groups"]) == (0, ["1"], [])
    for hidden in (tmp_path, Path(__file__), Path("/etc/passwd"), Path("/run"), Path("/proc"), Path("/bin/sh")):
        assert not (root / hidden.relative_to("/")).exists()
    mounts = [line.split() for line in (rig.process / "mountinfo").read_text().splitlines()]
    assert {mount[4].split("/")[1] for mount in mounts if mount[5].startswith("rw")} == {"dev", "tmp"}
    told = (rig.process / "cmdline").read_text() + (rig.process / "environ").read_text()
    assert "the-value" not in told and "PRIVATE KEY" not in told


@pytest.mark.parametrize("user", [0, 12345])
async def test_it_starts_for_any_user_and_dies_with_the_server(world, user):
    # The interpreter may be under a home folder that is closed to the user, so the user gets a view of its own.
    code = [Path(sys.base_prefix), Path(sys.prefix), Path(podbay.__file__).parent.parent]
    view = [shutil.which("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", str(Path.home())]
    for path in code:
        view += [word for parent in reversed(path.parents[:-1]) for word in ("--dir", parent)]
        view += ["--ro-bind", path, path]
    view += ["--chdir", "/", "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all"]
    program = "import os; print(os.getpid(), end=' ')\n" + SERVER
    server = await asyncio.create_subprocess_exec(
        *view * bool(user), sys.executable, "-c", program, stdout=subprocess.PIPE
    )
    own, pid, heavy_imports = (await server.stdout.readline()).split()
    try:
        process = innermost(int(pid))
        found = status(process)
    finally:
        os.kill(int(own), signal.SIGKILL)
        await server.wait()
    assert (int(found["Uid"][0]), int(found["CapPrm"][0], 16), heavy_imports) == (user or 65534, 0, b"[]")
    await until(lambda: ended(process))


async def test_a_gateway_that_cannot_start_fails_the_start(start, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(FailedPrecondition, match="bubblewrap"):
        patch.setenv("PATH", "")
        await start()
    monkeypatch.setattr(jail, "command", lambda: ["/bin/false"])
    with pytest.raises(OperationFailed, match="the gateway process ended"):
        await start()


async def test_a_dead_gateway_stops_traffic_and_returns_with_the_latest_terms(rig, box, world):
    await box.allow("api.example.com", "tcp://*.example.com:5432")
    waiting = asyncio.create_task(box.status(f"{API}/wait"))
    assert await box.python(banner("db.example.com")) == [r"b'hello\n'"]
    await until(lambda: world.log.requests)
    await rig.gateway.flush()
    os.kill(int(rig.process.name), signal.SIGKILL)
    await box.allow("second.example.com", "tcp://*.example.com:5432")
    assert await waiting == "000"
    assert await box.status("https://second.example.com") == "200"
    assert await box.status(API) == "403 no_rule"
    assert await box.python(banner(alias("db.example.com"))) == [r"b'hello\n'"]


async def test_an_update_that_a_stuck_gateway_ignores_returns_only_once_it_is_dead(rig, box, monkeypatch):
    stuck = rig.process
    os.kill(int(stuck.name), signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(child, "_PATIENCE", 0.5)
        await box.allow("api.example.com")
    assert not (stuck / "fd" / "0").exists()
    assert await box.status(API) == "200"


async def test_addresses_cached_before_a_restore_still_work(rig):
    parent, copy = rig.box(), rig.box()
    await parent.allow(network="public")
    (cached,) = await parent.python("print(socket.gethostbyname('db.example.com'))")
    await rig.gateway.flush()
    await copy.allow(network="public")
    assert await copy.status("--resolve", f"db.example.com:443:{cached}", "https://db.example.com") == "200"
    assert await copy.python(banner(cached)) == ["b''"]
    await copy.allow(f"tcp://db.example.com:{BANNER_PORT}")
    assert await copy.python(banner(cached)) == [r"b'hello\n'"]
    await copy.allow(network="public", lookups=rig.gateway.lookups(parent.id))
    assert await copy.python(banner(cached)) == [r"b'hello\n'"]


async def test_detaching_ends_connections_and_frees_every_descriptor(rig, world):
    def descriptors():
        return len(list((rig.process / "fd").iterdir()))

    before, box = descriptors(), rig.box()
    with pytest.raises(Conflict):
        rig.gateway.attach(box.id, None)
    await box.allow("*.example.com")
    await box.curl("https://h2.example.com", API, "http://api.example.com")
    waiting = asyncio.create_task(box.status(f"{API}/wait"))
    await until(lambda: "/wait" in world.log.targets)
    rig.gateway.detach(box.id)
    assert await waiting == "000"
    assert (await box.audit("http"))[-1].path == "/wait"
    # libuv keeps one spare descriptor once it has had a connection.
    await until(lambda: descriptors() <= before + 1)
    with pytest.raises(NotFound):
        await rig.gateway.update(box.id, Policy())


async def test_the_operators_proxy_is_used_and_a_guest_cannot_pick_one(start, world):
    proxy = f"http://me:p%40ss@{ORIGIN}:{PROXY_PORT}"
    box = (await start(http_proxy=proxy, https_proxy=proxy, no_proxy="localhost, .second.example.com")).box()
    await box.allow("*.example.com", f"tcp://db.example.com:{BANNER_PORT}")
    urls = (API, "https://missing.example.com", "http://api.example.com/a", "https://second.example.com")
    assert [(await box.curl(url)).out for url in urls] == ["ok", "ok", "proxied", "ok"]
    assert await box.python(banner("db.example.com")) == [r"b'hello\n'"]
    assert await box.status("https://loopback.example.com") == "403 closed_address"
    assert await box.status("-x", f"{ORIGIN}:{PROXY_PORT}", "http://api.example.com") == "403 no_rule"
    assert [head.split()[1] for head in world.log.proxied] == [
        *("api.example.com:443", "missing.example.com:443", "http://api.example.com/a"),
        f"db.example.com:{BANNER_PORT}",
    ]
    assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in world.log.proxied)
    assert [seen.all("proxy-authorization") for seen in world.log.requests] == [[]] * 3


async def test_a_guest_that_hoards_connections_is_limited_and_its_neighbour_is_not(start, world):
    rig = await start(limits=Limits(connections=8))
    greedy, neighbour = rig.box(), rig.box()
    for box in (greedy, neighbour):
        await box.allow("api.example.com", f"tcp://{ORIGIN}:{BANNER_PORT}")
    hoarding = asyncio.create_task(
        greedy.python(rf"""
        waiting = tls("api.example.com")
        held = [socket.create_connection(("{ORIGIN}", {BANNER_PORT})) for _ in range(40)]
        print(sum(bool(each.recv(6)) for each in held))
        waiting.sendall(b"GET /wait HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
        print(answer(waiting)[2])
    """)
    )
    await until(lambda: world.log.requests)
    assert await neighbour.status(f"{API}/open") == "200"
    assert await hoarding == ["7", "b'ok'"]
    assert sum(each.count for each in await greedy.audit() if each.reason == "limit") == 33


async def test_slow_and_idle_connections_are_closed(start):
    box = (await start(limits=Limits(head_seconds=0.5, idle_seconds=1))).box()
    await box.allow("api.example.com")
    lines = await box.python(r"""
        silent, half_hello = (socket.create_connection(("api.example.com", 443), 20) for _ in range(2))
        half_hello.sendall(b"\x16\3\1\1\0\1")
        slow, idle = tls("api.example.com"), tls("api.example.com")
        slow.sendall(b"GET / HTTP/1.1\r\nHo")
        print(*map(rest, (silent, half_hello, slow, idle)))
    """)
    assert lines == ["b'' b'' b'' b''"]


async def test_a_flood_of_queries_is_paced_and_its_audit_bounded(start):
    rig = await start(limits=Limits(queries_per_second=100))
    flooder, neighbour = rig.box(), rig.box()
    await neighbour.allow("api.example.com")
    flood = flooder.python(r"""
        door = socket.socket(type=socket.SOCK_DGRAM)
        door.connect(("198.19.255.1", 53))
        for number in range(20000):
            door.send(b"id\1\0\0\1" + bytes(6) + b"\6n%05d\7example\3com\0\0\1\0\1" % number)
    """)
    began = asyncio.get_running_loop().time()
    _, served = await asyncio.gather(flood, neighbour.status(API))
    answered = sum(each.count for each in await flooder.audit())
    assert served == "200"
    assert 100 <= answered <= 102 + 100 * (asyncio.get_running_loop().time() - began)
