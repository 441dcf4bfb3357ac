"""A guest that floods the gateway is limited, and its neighbour carries on."""

from tests.gateway.guest import meanwhile
from tests.gateway.world import BANNER_PORT, ORIGIN
from tests.rig import PATIENCE, until

WAIT = rb"GET /wait HTTP/1.1\r\nHost: api.example.com\r\n\r\n".decode()


def limited(guest):
    return sum(each.count for each in guest.audit() if each.reason == "limit")


def test_hoarded_connections(fresh, neighbour, world):
    for guest in (fresh, neighbour):
        guest.allow("api.example.com", f"tcp://{ORIGIN}:{BANNER_PORT}")
    hoarding = meanwhile(
        fresh.python,
        f"""
        waiting = socket.create_connection(("api.example.com", 80))
        waiting.sendall(b"{WAIT}")
        held = [socket.create_connection(("{ORIGIN}", {BANNER_PORT})) for _ in range(300)]
        print(sum(bool(each.recv(6)) for each in held), answer(waiting)[2])
        """,
    )
    until(lambda: limited(fresh) == 45)
    assert neighbour.banner(ORIGIN) == "hello\n"
    assert neighbour.status("https://api.example.com/open") == "200"
    assert hoarding.result() == ["255 b'ok'"]
    assert len(world.log.streams) == 256


def test_hoarded_http2_streams(fresh, neighbour, world):
    for guest in (fresh, neighbour):
        guest.allow("api.example.com")
    hoarding = meanwhile(
        fresh.python,
        r"""
        head = b"\x82\x87\x04\x05/wait\x01\x0fapi.example.com"
        opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4" + bytes(5)
        opening += b"".join(len(head).to_bytes(3) + b"\1\5" + number.to_bytes(4) + head for number in range(1, 200, 2))
        held = [tls("api.example.com", alpn=["h2"]) for _ in range(3)]
        for connection in held:
            connection.sendall(opening)
        ended = {0: 0, 3: 0}
        for connection in held:
            stream, goal = connection.makefile("rb"), sum(ended.values()) + 100
            while sum(ended.values()) < goal:
                header = stream.read(9)
                stream.read(int.from_bytes(header[:3]))
                if header[3] == 3 or header[3:5] == b"\0\1":
                    ended[header[3]] += 1
        print(*ended.values())
        """,
    )
    until(lambda: limited(fresh) == 44)
    assert neighbour.status("https://api.example.com/open") == "200"
    assert hoarding.result() == ["256 44"]


def test_a_flood_of_queries(fresh, neighbour, world):
    neighbour.allow("api.example.com")
    flood = meanwhile(
        fresh.python,
        r"""
        door = socket.socket(type=socket.SOCK_DGRAM)
        door.connect(("198.19.255.1", 53))
        for number in range(20000):
            door.send(b"id\1\0\0\1" + bytes(6) + b"\6n%05d\7example\3com\0\0\1\0\1" % number)
        """,
    )
    until(fresh.audit)
    assert neighbour.status("https://api.example.com") == "200"
    flood.result()
    assert {each.reason for each in fresh.audit()} <= {"no_rule", "overflow"}
    assert set(world.log.queries) <= {"api.example.com"}


def test_the_operators_limits_pace_queries_and_close_slow_and_idle_connections(start):
    seconds = round(PATIENCE / 30)
    host = start(f"limits = {{ queries_per_second = 5, head_seconds = {seconds}, idle_seconds = {2 * seconds} }}")
    with host.guest(allow=["api.example.com"]) as box:
        lines = box.python(rf"""
            silent, half_hello, slow, idle = (socket.create_connection(("{ORIGIN}", 443)) for _ in range(4))
            half_hello.sendall(b"\x16\3\1\1\0\1")
            for connection, more in ((slow, b"GET / HTTP/1.1\r\nHo"), (idle, b"")):
                connection.sendall(b"HEAD / HTTP/1.1\r\nHost: a.example.org\r\n\r\n" + more)
            print(*(rest(each).count(b"HTTP/1.1") for each in (silent, half_hello, slow, idle)))
        """)
        assert (lines, limited(box)) == (["0 0 1 1"], 2)
        box.python(r"""
            door = socket.socket(type=socket.SOCK_DGRAM)
            for _ in range(5000):
                door.sendto(b"id\1\0\0\1" + bytes(6) + b"\7example\3org\0\0\1\0\1", ("198.19.255.1", 53))
        """)
        # The rest did not fit in the socket while the gateway paced it.
        assert 5 <= sum(each.count for each in box.audit("dns")) < 2500
