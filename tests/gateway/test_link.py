"""What root can do with its network card, below TCP."""

import socket

from podbay.linux import GATEWAY_ADDRESS, GATEWAY_MAC
from tests.gateway.world import HOST, IPV6_ORIGIN, ORIGIN

MARK = b"a-side-door"
_EVERY_PROTOCOL = 3


def frames(sniffer):
    found = b""
    while True:
        try:
            found += sniffer.recv(1 << 16)
        except BlockingIOError:
            return found


def sniffer_in(namespace):
    with namespace.entered():
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.htons(_EVERY_PROTOCOL))


def test_udp_icmp_and_ipv6_go_nowhere_even_on_the_public_network(host, fresh, world):
    fresh.allow(network="public")
    fresh.shell(f"""
        sysctl -q net.ipv6.conf.eth0.disable_ipv6=0
        ip address add 2001:db8:1::2/64 dev eth0 nodad
        ip neighbour add 2001:db8:1::1 dev eth0 lladdr {GATEWAY_MAC}
        ip -6 route add default via 2001:db8:1::1
    """)
    with host.network_of(fresh) as jail, sniffer_in(jail) as tap, sniffer_in(world.internet) as beyond:
        lines = fresh.python(f"""
            import select
            from socket import *
            sent = []
            for family, address in ((AF_INET, "{ORIGIN}"), (AF_INET, "{HOST}"), (AF_INET, "{GATEWAY_ADDRESS}"),
                                    (AF_INET6, "{IPV6_ORIGIN}")):
                ping = (8, IPPROTO_ICMP) if family == AF_INET else (128, IPPROTO_ICMPV6)
                for head, kind, protocol in ((0, SOCK_DGRAM, 0), (ping[0], SOCK_DGRAM, ping[1]), (0, SOCK_RAW, 47)):
                    sent.append(socket(family, kind, protocol))
                    sent[-1].sendto(bytes([head]) + bytes(7) + {MARK}, (address, 443 * (kind == SOCK_DGRAM)))
            six = socket(AF_INET6)
            six.setblocking(False)
            six.connect_ex(("{IPV6_ORIGIN}", 80))
            # This goes the same way after them, so by its answer they have been dealt with.
            print(*set(found[0].name for found in getaddrinfo("six.example.com", 80)))
            print(select.select(sent, [six], [], 0)[:2])
        """)
        assert frames(tap).count(MARK) >= 12
        assert MARK not in frames(beyond)
        assert jail.run("ip", "-brief", "link").split()[::4] == ["lo", "tap0"]
    assert lines == ["AF_INET", "([], [])"]
    assert (world.log.requests, world.log.queries) == ([], [])


def test_a_guest_that_changes_its_addresses_keeps_its_own_policy(box, fresh, world):
    box.allow("second.example.com")
    fresh.allow("api.example.com")
    fresh.shell("ip link set eth0 address 06:00:00:00:00:99; ip neighbour flush all")
    stolen = ("-H", "Host: second.example.com", f"http://{ORIGIN}/stolen")
    assert fresh.statuses("http://api.example.com/new-mac", stolen) == ["200", "403 no_rule"]
    fresh.shell(f"ip address add {HOST}/32 dev eth0")
    assert fresh.status("--interface", HOST, "--connect-timeout", "1", *stolen) == "000"
    assert box.status("http://second.example.com/neighbour") == "200"
    assert [(seen.target, seen.peer[0]) for seen in world.log.requests] == [("/new-mac", HOST), ("/neighbour", HOST)]
