"""Ordinary clients work unchanged, and everything streams."""

import base64
import hashlib
import ssl

import pytest

from podbay.verify.processes import status
from tests.gateway.clients import GRPC, WEBSOCKET
from tests.gateway.guest import meanwhile
from tests.gateway.world import BANNER_PORT, IPV6_ORIGIN, ORIGIN, SECOND
from tests.rig import until


def test_curl_python_and_node_reach_an_allowed_host(box, world):
    box.allow("api.example.com", "api.example.com:8443")
    for url in ("http://api.example.com/a", "https://api.example.com/b?q=1", "https://API.example.com.:8443/c"):
        assert (box.curl(url)).stdout == "ok"
    fetch = "import urllib.request; print(urllib.request.urlopen('https://api.example.com/d').read())"
    assert box.python(fetch) == ["b'ok'"]
    assert box.node("fetch('https://api.example.com/e').then(r => r.text()).then(console.log)") == ["ok"]
    assert world.log.targets == ["/a", "/b?q=1", "/c", "/d", "/e"]
    assert world.log.requests[2].all("host") == ["api.example.com:8443"]


def test_separate_clients_of_one_sandbox_share_a_connection_but_neighbours_do_not(box, neighbour, world):
    for guest in (box, box, neighbour):
        guest.allow("api.example.com")
        guest.curl("http://api.example.com/")
    first, second, third = (seen.peer for seen in world.log.requests)
    assert first == second != third


def test_a_kept_connection_that_the_origin_drops_is_retried_only_when_safe(box, world):
    box.allow("once.example.com")
    assert [box.status("http://once.example.com/once") for _ in range(2)] == ["200", "200"]
    assert box.status("-d", "x", "http://once.example.com/once") == "502 bad_response"
    assert [seen.method for seen in world.log.requests].count("POST") == 1


@pytest.mark.parametrize("source", ["-T upload", "-T - <upload"], ids=["length", "chunked"])
def test_a_large_upload_arrives_whole(box, source):
    box.allow("api.example.com")
    script = f"seq 500000 >upload; curl -sS --expect100-timeout 60 {source} https://api.example.com/digest/x"
    expected = hashlib.sha256("".join(f"{number + 1}\n" for number in range(500000)).encode()).hexdigest()
    assert (box.run("sh", "-c", script)).stdout == expected


def test_each_way_that_a_response_can_end(box):
    box.allow("api.example.com")

    def raw(text):
        return "https://api.example.com/raw/" + base64.urlsafe_b64encode(text).decode()

    assert "Content-Length: 2" in (box.curl("-I", "https://api.example.com/")).stdout
    assert (box.curl(raw(b"HTTP/1.0 200 OK\r\n\r\nuntil close"))).stdout == "until close"
    assert box.status(raw(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n")) == "204"
    assert (box.curl("--http1.0", "http://api.example.com/reflect/bytewise")).stdout == "you sent \n"
    for cut in (b"Content-Length: 9\r\n\r\nshort", b"Transfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n"):
        assert (box.curl(raw(b"HTTP/1.1 200 OK\r\n" + cut))).exit_code != 0


def test_events_arrive_as_they_are_sent(box):
    box.allow("api.example.com")
    lines = box.python("""
        from urllib.request import urlopen
        events = urlopen("https://api.example.com/events")
        print(events.readline())
        urlopen("https://api.example.com/open")
        print(events.read())
    """)
    assert lines == [r"b'data: first\n'", r"b'\ndata: second\n\n'"]


@pytest.mark.parametrize(
    ("rule", "alpn"), [("api.example.com", "http/1.1"), ("api.example.com", "h2"), ("tcp://api.example.com:443", "")]
)
def test_a_slow_reader_holds_the_origin_back(host, box, world, rule, alpn):
    box.allow(rule)
    before = int(status(host.gateway.name)["VmHWM"][0])
    start = (
        "require('http2').connect('https://api.example.com').request({':path': '/zeros/64'}).on('response', read)"
        if alpn == "h2"
        else "require('https').get('https://api.example.com/zeros/64', body => read.call(body))"
    )
    reading = meanwhile(
        box.node,
        f"""
        function read() {{
            let size = 0
            fetch('https://api.example.com/wait').then(() => this
                .on('data', data => size += data.length).on('end', () => {{ console.log(size); process.exit() }}))
        }}
        {start}""",
    )
    until(lambda: "/wait" in world.log.targets)
    held_at = world.log.sent
    world.log.gate.set()
    assert reading.result() == [str(64 << 20)]
    assert held_at < 40
    assert int(status(host.gateway.name)["VmHWM"][0]) - before < 20 * 1024


def test_the_guest_speaks_the_version_of_http_that_the_origin_does(box):
    box.allow("*.example.com")
    for host, version in (("api", "1.1"), ("h2", "2")):
        result = box.curl("-o", "/dev/null", "-w", "%{http_version}", f"https://{host}.example.com/")
        assert result.stdout == version


def test_http2_carries_large_bodies_and_many_streams(box, world):
    box.allow("h2.example.com")
    script = """
        head -c 3000000 /dev/zero | curl -sS -T - https://h2.example.com/; echo
        curl -sS https://h2.example.com/zeros/20 | wc -c
        curl -sS -Z 'https://h2.example.com/[1-150]' 2>/dev/null | wc -c
    """
    assert (box.run("sh", "-c", script)).stdout.split() == ["3000000", str(20 << 20), "150"]
    assert len(world.log.requests) == 152


def test_a_stream_outlives_the_origins_goaway(box, world):
    box.allow("h2.example.com")
    assert (box.curl("https://h2.example.com/goaway", "https://h2.example.com/next")).stdout == "00"
    assert len({seen.peer for seen in world.log.requests}) == 2


def test_grpc_converses_and_keeps_its_trailers(box):
    box.allow("POST grpc.example.com/Echo")
    lines = box.node(f"""{GRPC}
        call('/Echo/Chat', ['one', 'two']).then(() => call('/Echo/Fail', ['x'])).then(() => call('/Other/Chat', []))
    """)
    assert lines[:4] == ["one", "two", "trailers 0", "headers 5 nothing here"]
    assert lines[4].startswith("headers 7 Podbay refused POST grpc.example.com:443/Other/Chat")


def test_a_websocket_converses(box):
    box.allow("ws.example.com")
    assert box.python(f"{WEBSOCKET}\nconverse(['one', 'two'])") == ["one", "two"]


@pytest.mark.parametrize(
    ("rule", "host"),
    [
        (f"tcp://db.example.com:{BANNER_PORT}", "db.example.com"),
        ("tcp://*.example.com:*", "db.example.com"),
        (f"tcp://198.51.100.0/24:{BANNER_PORT}", ORIGIN),
        (None, "db.example.com"),
        (None, ORIGIN),
    ],
)
def test_tcp_passes_untouched_with_the_server_first_and_a_half_close(box, rule, host):
    box.allow(*filter(None, [rule]), network=None if rule else "public")
    lines = box.python(f"""
        connection = socket.create_connection(("{host}", {BANNER_PORT}))
        print(connection.recv(6))
        connection.sendall(b"\\0raw")
        connection.shutdown(socket.SHUT_WR)
        print(rest(connection))
    """)
    assert lines == [r"b'hello\n'", r"b'\x00rawgoodbye\n'"]


def test_the_public_network_leaves_tls_unopened_and_addresses_as_dialled(box, world):
    box.allow(network="public")
    (shown,) = box.python("print(tls('api.example.com').getpeercert(True).hex())")
    assert bytes.fromhex(shown) == ssl.PEM_cert_to_DER_cert(world.certificate.cert_chain_pems[0].bytes().decode())
    assert box.status("http://api.example.com/") == "200"
    assert box.status(f"https://{ORIGIN}/") == "200"
    assert box.status("--resolve", f"api.example.com:443:{SECOND}", "https://api.example.com/") == "200"
    assert [seen.address for seen in world.log.requests] == [ORIGIN, ORIGIN, SECOND]


def test_an_origin_that_has_only_ipv6_is_reached_by_its_name(box, world):
    for rules, network in ((["six.example.com"], None), ([], "public")):
        box.allow(*rules, network=network)
        assert box.statuses("http://six.example.com/", "https://six.example.com/") == ["200"] * 2
    box.allow(network="public", deny=["[2001:db8::]/64"])
    assert box.status("https://six.example.com/") == "403 deny_rule"
    assert [seen.address for seen in world.log.requests] == [IPV6_ORIGIN] * 4
