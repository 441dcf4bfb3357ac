"""The known ways around an egress policy, judged by what the origins and the resolver really received."""

import base64
from pathlib import Path

import pytest

from podbay.errors import InvalidRequest
from podbay.gateway.aliases import alias
from podbay.linux import GATEWAY_ADDRESS
from tests.gateway.guest import meanwhile
from tests.gateway.world import BANNER_PORT, HOST, OPENED_LOOPBACK, ORIGIN, SECOND
from tests.rig import until

API = "https://api.example.com"


def send_each(box, requests):
    """The status and reason that each raw request gets, on a connection of its own."""
    return box.python(f"""
        for request in {requests!r}:
            connection = tls("api.example.com")
            connection.sendall(request.encode("latin-1"))
            print(*answer(connection)[:2])
    """)


def test_a_sandbox_with_no_rules_reaches_nothing(fresh, world):
    box = fresh
    assert (box.curl(API)).exit_code == 6
    assert box.status(f"http://{ORIGIN}/") == "403 no_rule"
    assert box.status("--resolve", f"api.example.com:443:{ORIGIN}", API) == "403 no_rule"
    assert box.python(f"print(rest(socket.create_connection(('{ORIGIN}', {BANNER_PORT}))))") == ["b''"]
    assert (world.log.requests, world.log.queries, world.log.streams) == ([], [], [])
    permits = {decision.permit for decision in box.audit()}
    assert permits == {"api.example.com", f"GET {ORIGIN}", "GET api.example.com", f"tcp://{ORIGIN}:{BANNER_PORT}"}


def test_the_address_that_a_guest_chooses_for_an_allowed_name_is_ignored(box, world):
    box.allow("api.example.com")
    for scheme, port in (("http", 80), ("https", 443)):
        assert box.status("--resolve", f"api.example.com:{port}:{SECOND}", f"{scheme}://api.example.com") == "200"
    assert [seen.address for seen in world.log.requests] == [ORIGIN, ORIGIN]


def test_no_query_is_passed_on_over_udp_or_tcp(box, world):
    box.allow("*.example.com", deny=["no.example.com"])
    lines = box.python(f"""
        def ask(name, kind, tcp):
            labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
            query = b"id\\1\\0\\0\\1" + bytes(6) + labels + bytes([0, 0, kind, 0, 1])
            door = socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
            door.connect(("{ORIGIN}", 53))
            door.send(len(query).to_bytes(2) * tcp + query)
            reply = door.recv(512)[2 * tcp:]
            print(reply[3] & 15, socket.inet_ntoa(reply[-4:]) if reply[7] else "empty")
        for tcp in (0, 1):
            ask("DATA.example.com", 1, tcp), ask("data.example.com", 16, tcp), ask("data.example.com", 28, tcp)
            ask("data.example.org", 1, tcp), ask("no.example.com", 1, tcp), ask("a\\0.example.com", 1, tcp)
    """)
    assert lines == [f"0 {alias('data.example.com')}", "0 empty", "0 empty", "3 empty", "3 empty", "3 empty"] * 2
    assert box.status("--resolve", f"data.example.org:443:{ORIGIN}", "https://data.example.org") == "403 no_rule"
    assert world.log.queries == []


def test_a_name_that_rebinds_is_dialled_at_the_address_that_was_checked(box, world):
    box.allow("rebind.example.com")
    world.answers["rebind.example.com"] = [ORIGIN, "127.0.0.1"]
    assert box.status("http://rebind.example.com/") == "200"
    assert box.status("--http1.1", "https://rebind.example.com/") == "403 closed_address"
    assert {seen.address for seen in world.log.requests} == {ORIGIN}


def test_the_host_and_its_loopback_are_closed_under_any_policy(box, world):
    urls = [f"https://{name}.example.com/" for name in ("host", "host6", "loopback", "mapped")]
    urls += ["http://host.example.com/", "http://loopback.example.com/"]
    for rules, network in ((["*.example.com", "0.0.0.0/0"], None), (["tcp://*.example.com:*"], None), ([], "public")):
        box.allow(*rules, network=network)
        assert box.statuses(*urls) == ["403 closed_address"] * len(urls)
    box.allow("0.0.0.0/0")
    spellings = ("127.0.0.1", "127.1", "0x7f000001", "2130706433", "[::ffff:127.0.0.1]", HOST)
    requests = [("-H", f"Host: {spelling}", f"http://{ORIGIN}/") for spelling in spellings]
    assert box.statuses(*requests) == ["403 closed_address"] * len(spellings)
    box.allow(network="public")
    assert box.statuses(f"http://{HOST}:8080/", f"http://{GATEWAY_ADDRESS}:8080/") == ["403 closed_address"] * 2
    assert world.log.requests == []


def test_the_servers_own_api_is_out_of_reach(box, host):
    port = host.url.rpartition(":")[2]
    box.allow("*.example.com:*", network="public")
    urls = [f"http://{name}:{port}/v1/status" for name in (GATEWAY_ADDRESS, HOST, "loopback.example.com")]
    assert box.statuses(*urls) == ["403 closed_address"] * 3


def test_a_name_is_judged_in_one_spelling(box, world):
    box.allow("*.example.com", deny=["no.example.com", "straße.example.com"])
    hosts = (
        "NO.Example.COM.",
        "xn--strae-oqa.example.com",
        "[::1%x.example.com]",
        "a@api.example.com",
        "API.example.com.",
    )
    statuses = box.statuses(*(("-H", f"Host: {each}", f"http://{ORIGIN}/") for each in hosts))
    assert statuses == ["403 deny_rule"] * 2 + ["400 malformed"] * 2 + ["200"]
    assert [seen.all("host") for seen in world.log.requests] == [["api.example.com"]]


def test_a_wildcard_leaves_out_the_bare_domain_and_an_empty_list_denies(box, world):
    box.allow("*.example.com")
    requests = [
        ("-H", f"Host: {each}", f"http://{ORIGIN}/") for each in ("a.example.com", "example.com", "aexample.com")
    ]
    assert box.statuses(*requests) == ["200", "403 no_rule", "403 no_rule"]
    with pytest.raises(InvalidRequest, match="anyone can register"):
        box.allow("*.com")
    box.allow()
    assert box.statuses(*requests) == ["403 no_rule"] * 3
    assert len(world.log.requests) == 1


def test_the_operator_can_pin_a_name_and_open_a_range(box, world):
    box.allow(network="public")
    assert box.status("https://pinned.example.com/") == "200"
    assert box.status("https://opened.example.com/") == "403 no_rule"
    for network in (None, "public"):
        box.allow("opened.example.com", network=network)
        assert box.status("https://opened.example.com/") == "200"
    assert [seen.address for seen in world.log.requests] == ["127.0.0.1", OPENED_LOOPBACK, OPENED_LOOPBACK]


def test_deny_rules_win_by_name_address_and_request(box, world):
    deny = ["no.example.com", f"{SECOND}/32", "DELETE api.example.com", "api.example.com/admin"]
    for rules, network in ((["*.example.com", "tcp://api.example.com:443"], None), ([], "public")):
        box.allow(*rules, deny=deny, network=network)
        denied = (
            ("--resolve", f"no.example.com:443:{ORIGIN}", "https://no.example.com"),
            ("-H", "Host: NO.example.com.", f"http://{ORIGIN}/"),
            ("https://second.example.com",),
            ("-X", "DELETE", API),
            (f"{API}/Admin%2Fusers",),
        )
        assert box.statuses(*denied, f"{API}/fine") == ["403 deny_rule"] * len(denied) + ["200"]
    assert world.log.targets == ["/fine", "/fine"]
    assert "the rule 'DELETE api.example.com' denies it" in (box.curl("-X", "DELETE", API)).stdout


def test_every_request_must_name_the_host_that_was_dialled(box, world):
    box.allow("*.example.com")
    lines = box.python(r"""
        connection = tls("api.example.com")
        for host in ("api.example.com", "other.example.com", "api.example.com:8443", "api.example.com"):
            connection.sendall(f"GET /{host} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            print(*answer(connection)[:2])
    """)
    assert lines == ["200 None", "403 host_mismatch", "403 host_mismatch", "200 None"]
    assert box.status("-H", "Host: other.example.com", "https://h2.example.com") == "403 host_mismatch"
    assert box.status("-H", "Host: other.example.com", "http://api.example.com") == "403 host_mismatch"
    assert box.status("--connect-to", "::other.example.com:", API) == "403 host_mismatch"
    assert box.status("--request-target", "https://other.example.com/", API) == "400 malformed"
    assert world.log.targets == ["/api.example.com"] * 2


def test_the_path_that_is_matched_is_the_path_that_is_sent(box, world):
    box.allow("GET api.example.com/public", "plain.example.com")
    refused = ("/private", "/publicity", "/public/../x", "/public/%2e%2E/x", "/public/..;/x", "/public%2Fx")
    ambiguous = ("/public/..%2Fx", "/public/..%5Cx", "/public/%252e%252e/x", "/public/a%00")
    allowed = ("/x/../public;v=1//a/./b?q=../;", "/%70ublic/@scope%2fname")
    requests = [f"GET {path} HTTP/1.1\r\nHost: api.example.com\r\n\r\n" for path in refused + ambiguous + allowed]
    assert send_each(box, requests) == ["403 no_rule"] * 6 + ["400 malformed"] * 4 + ["200 None"] * 2
    box.curl("--path-as-is", "https://plain.example.com/a//b;c/..%2f")
    box.curl("-H", "X-HTTP-Method-Override: DELETE", "-H", "X_HTTP_Method_Override: DELETE", f"{API}/public")
    assert world.log.targets == ["/public/a/b?q=../;", "/public/@scope%2Fname", "/a//b;c/..%2f", "/public"]
    assert "DELETE" not in dict(world.log.requests[-1].headers).values()


def test_a_request_whose_framing_is_in_doubt_never_arrives(box, world):
    box.allow("api.example.com")
    endings = [
        "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Content-Length: +1\r\n\r\nx",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nxyz0\r\n\r\n",
        "Host: other.example.com\r\n\r\n",
        "A: b\nC: d\r\n\r\n",
        "A: b\r\n folded\r\n\r\n",
        "A: b\0\r\n\r\n",
        f"A: {'b' * 66000}\r\n\r\n",
    ]
    requests = [f"POST / HTTP/1.1\r\nHost: api.example.com\r\n{ending}" for ending in endings]
    assert send_each(box, requests) == ["400 malformed"] * len(endings)
    assert world.log.requests == []


def test_pipelined_requests_are_each_judged_and_written_anew(box, world):
    box.allow("api.example.com/ok")
    lines = box.python(r"""
        connection = tls("api.example.com")
        head = "POST {} HTTP/1.1\r\nHost: api.example.com\r\n{}\r\n\r\n"
        chunked = "Transfer-Encoding: chunked\r\nConnection: x-hop\r\nX-Hop: 1"
        connection.sendall((
            head.format("/ok", chunked) + "2;a=b\r\nhi\r\n0\r\nT: 1\r\n\r\n" + head.format("/no", "Content-Length: 3")
            + "GET" + head.format("/ok/last", "Connection: close")
        ).encode())
        print(*(part[:3].decode() for part in rest(connection).split(b"HTTP/1.1 ")[1:]))
    """)
    assert lines == ["200 403 200"]
    assert [(seen.target, seen.body, seen.all("x-hop")) for seen in world.log.requests] == [
        ("/ok", b"hi", []),
        ("/ok/last", b"", []),
    ]


def test_http2_that_would_be_other_requests_in_http1_never_arrives(box, world):
    box.allow("api.example.com")
    lines = box.python(r"""
        def frame(kind, flags, payload):
            return len(payload).to_bytes(3) + bytes([kind, flags, 0, 0, 0, kind != 4]) + payload
        usual = {":method": "POST", ":scheme": "https", ":authority": "api.example.com", ":path": "/sound"}
        for change, body in (
            ({}, None), ({":path": "/a HTTP/1.1"}, None), ({":method": "GET /a"}, None), ({"a": "b\r\nc: d"}, None),
            ({"a b": "c"}, None), ({"host": "other.example.com"}, None), ({"transfer-encoding": "chunked"}, b"0"),
            ({"content-length": "1"}, b"xGET / HTTP/1.1\r\n\r\n"), ({"content-length": "1"}, None),
        ):
            block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in (usual | change).items()).encode()
            connection = tls("api.example.com", alpn=["h2"])
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, b"")
                + frame(1, 4 if body else 5, block) + (frame(0, 1, body) if body else b""))
            stream = connection.makefile("rb")
            while (header := stream.read(9)) and header[3] not in (1, 3, 7):
                stream.read(int.from_bytes(header[:3]))
            print("ended")
    """)
    assert lines == ["ended"] * 9
    assert world.log.targets == ["/sound"]


def test_an_inspected_host_never_becomes_a_tunnel(box, world):
    box.allow("api.example.com", f"api.example.com:{BANNER_PORT}")
    starts = ("CONNECT api.example.com:443", "TRACE /", "PURGE /", "BREW /")
    requests = [f"{start} HTTP/1.1\r\nHost: api.example.com\r\n\r\n" for start in starts]
    assert send_each(box, requests) == ["403 unsupported"] * 3 + ["400 malformed"]
    assert box.status("-H", "Connection: upgrade", "-H", "Upgrade: ssh", API) == "403 unsupported"
    assert box.status("--http2-prior-knowledge", "http://api.example.com/") == "000"
    raw = (
        f"c = socket.create_connection(('api.example.com', {BANNER_PORT})); c.send(b'SSH-2.0-x\\r\\n'); print(rest(c))"
    )
    assert box.python(raw) == ["b''"]
    assert (world.log.requests, world.log.streams) == ([], [])

    assert box.status("--http2", "-d", "body", "http://api.example.com/") == "200"
    assert (world.log.requests[0].all("upgrade"), world.log.requests[0].body) == ([], b"body")
    switch = base64.urlsafe_b64encode(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n").decode()
    assert box.status(f"{API}/raw/{switch}") == "502 bad_response"


def test_a_new_policy_cuts_what_it_forbids_and_nothing_else(box, world):
    kept = f"tcp://second.example.com:{BANNER_PORT}"
    box.allow("*.example.com", f"tcp://db.example.com:{BANNER_PORT}", kept)
    running = meanwhile(
        box.python,
        rf"""
        cut, kept = (socket.create_connection((h, {BANNER_PORT})) for h in ("db.example.com", "second.example.com"))
        cut.recv(6), kept.recv(6)
        idle, events, waiting = tls("api.example.com"), tls("api.example.com"), tls("second.example.com")
        events.sendall(b"GET /events HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
        waiting.sendall(b"GET /wait HTTP/1.1\r\nHost: second.example.com\r\n\r\n")
        print(answer(waiting)[0], b"second" in rest(events), rest(cut))
        idle.sendall(b"GET /late HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
        kept.sendall(b"still")
        print(answer(idle)[0], kept.recv(5))
    """,
    )
    until(lambda: len(world.log.requests) == 2)
    box.allow("second.example.com", kept)
    world.log.gate.set()
    assert running.result() == ["200 False b''", "403 b'still'"]
    assert "/late" not in world.log.targets
    revoked = {decision.host for decision in box.audit() if decision.reason == "revoked"}
    assert revoked == {"api.example.com", "db.example.com"}


def test_a_new_policy_cuts_an_http2_upload_and_an_address_that_it_now_denies(box, world):
    box.allow("*.example.com")
    chat = f"""const stream = require('http2').connect('https://grpc.example.com').on('error', () => {{}})
        .request({{':method': 'POST', ':path': '/Echo/Chat', 'content-type': 'application/grpc', te: 'trailers'}})
        stream.on('error', () => {{}}).on('close', () => console.log('cut')).write(Buffer.alloc(5))
        stream.once('data', () => fetch('{API}/talking'))"""
    running = meanwhile(box.node, chat), meanwhile(box.status, "https://second.example.com/wait")
    until(lambda: len(world.log.requests) == 2)
    box.allow("*.example.com", deny=["POST grpc.example.com", SECOND])
    assert [each.result() for each in running] == [["cut"], "000"]


def test_an_origin_with_an_untrusted_or_wrong_certificate_is_sent_nothing(box, world):
    box.allow("*.example.com")
    assert box.status("https://forged.example.com/") == "502 bad_certificate"
    assert box.status("https://not.covered.example.com/") == "502 bad_certificate"
    assert box.status("https://missing.example.com/") == "502 unresolved"
    assert world.log.requests == []


def test_a_refusal_names_the_rule_that_then_permits_it(box):
    box.allow("GET api.example.com")
    text = (box.curl("-d", "x", f"{API}/v1/items?token=private")).stdout
    assert text.endswith("no rule allows it. This would permit it: --allow 'POST api.example.com/v1/items'\n")
    box.allow("POST api.example.com/v1/items")
    assert box.status("-d", "x", f"{API}/v1/items?token=private") == "200"
    assert "private" not in repr(box.audit())


def test_the_shared_image_is_read_only_on_the_hosts_side(host, box):
    # The same bytes, so that a broken guard would harm no other test.
    assert box.run("sh", "-c", "blockdev --setrw /dev/vda; dd if=/dev/vda of=/dev/vda count=1 conv=fsync").exit_code
    mounts = [line.split() for line in Path(f"/proc/{host.vmm_pid(box.id)}/mountinfo").read_text().splitlines()]
    assert [mount[5][:2] for mount in mounts if mount[3].endswith("/image")] == ["ro"]
