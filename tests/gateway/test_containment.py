"""What takes more than the loopback that `podbay verify` has, and what a refusal tells its user."""

from tests.gateway.guest import meanwhile
from tests.gateway.world import BANNER_PORT, HOST, OPENED_LOOPBACK, ORIGIN, SECOND
from tests.rig import until

API = "https://api.example.com"


def test_a_sandbox_with_no_rules_reaches_nothing(fresh, world):
    box = fresh
    assert (box.curl(API)).exit_code == 6
    assert box.status(f"http://{ORIGIN}/") == "403 no_rule"
    assert box.status("--resolve", f"api.example.com:443:{ORIGIN}", API) == "403 no_rule"
    assert box.python(f"print(rest(socket.create_connection(('{ORIGIN}', {BANNER_PORT}))))") == ["b''"]
    assert (world.log.requests, world.log.queries, world.log.streams) == ([], [], [])
    permits = {decision.permit for decision in box.audit()}
    assert permits == {"api.example.com", f"GET {ORIGIN}", "GET api.example.com", f"tcp://{ORIGIN}:{BANNER_PORT}"}


def test_the_hosts_addresses_on_a_real_interface_are_closed_in_both_families(box, world):
    urls = [f"https://{name}.example.com/" for name in ("host", "host6")]
    for rules, network in ((["*.example.com", "0.0.0.0/0"], None), (["tcp://*.example.com:*"], None), ([], "public")):
        box.allow(*rules, network=network)
        assert box.statuses(*urls) == ["403 closed_address"] * len(urls)
    assert box.status(f"http://{HOST}:8080/") == "403 closed_address"
    assert world.log.requests == []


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


def test_a_path_is_changed_only_as_far_as_a_rule_needs(box, world):
    box.allow("GET api.example.com/public", "plain.example.com")
    urls = (f"{API}/public;v=1/a?q=../;", f"{API}/%70ublic/@scope%2fname", "https://plain.example.com/a//b;c/..%2f")
    assert box.statuses(*(("--path-as-is", url) for url in urls), f"{API}/public%2Fx") == ["200"] * 3 + ["403 no_rule"]
    assert world.log.targets == ["/public/a?q=../;", "/public/@scope%2Fname", "/a//b;c/..%2f"]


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


def test_an_allowed_name_with_no_address_is_reported_as_such(box):
    box.allow("*.example.com")
    assert box.status("https://missing.example.com/") == "502 unresolved"


def test_a_request_that_offers_http2_in_the_clear_is_served_in_http1(box, world):
    box.allow("api.example.com")
    assert box.status("--http2", "-d", "body", "http://api.example.com/") == "200"
    assert world.log.requests[0].body == b"body"


def test_a_refusal_names_the_rule_that_then_permits_it(box):
    box.allow("GET api.example.com")
    text = (box.curl("-d", "x", f"{API}/v1/items?token=private")).stdout
    assert text.endswith("no rule allows it. This would permit it: --allow 'POST api.example.com/v1/items'\n")
    box.allow("POST api.example.com/v1/items")
    assert box.status("-d", "x", f"{API}/v1/items?token=private") == "200"
    assert "private" not in repr(box.audit())
