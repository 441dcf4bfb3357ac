"""What root can do with its network card, below TCP. All of it ends in the sandbox's own namespace."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from podbay.gateway.aliases import alias
from podbay.linux import GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, GUEST_MAC
from podbay.machine.launcher import TAP
from podbay.verify import probe, processes
from podbay.verify.canaries import API, OTHER
from podbay.verify.enclosure import HOST
from podbay.verify.guest import Guest
from podbay.verify.remote import Denied
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, Failed, control, expect, require

check = Category("link")

_EVERY_PROTOCOL, _ARP, _GRE = 3, 0x806, 47
_MAC = bytes.fromhex(GUEST_MAC.replace(":", ""))
# Every new namespace has these on a host that has loaded their modules. They are down and lead nowhere.
_FALLBACKS = {"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"}


def card(guest: Guest) -> int:
    """A socket that hears every frame."""
    number = guest.call(probe.open_socket, socket.AF_PACKET, socket.SOCK_RAW)
    guest.call(probe.use, number, "bind", ("eth0", _EVERY_PROTOCOL))
    return number


def broadcast(guest: Guest, protocol: int, *payloads: bytes) -> None:
    number = card(guest)
    for payload in payloads:
        guest.call(probe.send, number, (b"\xff" * 6 + _MAC + protocol.to_bytes(2) + payload).decode("latin-1"))


@contextmanager
def _reaching_the_tap(stage: Stage, guest: Guest) -> Iterator[None]:
    vmm = stage.server.vmm(guest.id)
    before = processes.packets_received(vmm)[TAP]
    yield
    guest.settle()
    control(processes.packets_received(vmm)[TAP] > before + 1, "the packets leave the guest")


def _unanswered(stage: Stage, guest: Guest, family: int, kind: int, protocol: int, head: str, *places: object) -> None:
    """Neither a reply nor an error comes back."""
    for place in places:
        number = guest.call(probe.open_socket, family, kind, protocol)
        with _reaching_the_tap(stage, guest):
            guest.call(probe.use, number, "connect", place)
            guest.call(probe.send, number, head.ljust(8, "\0") + mark())
        try:
            require(not guest.call(probe.pending, number), f"{place} answered")
        except Denied as error:
            raise Failed(f"{place} answered with {error.code}") from None


@check
def topology(stage: Stage) -> None:
    """The namespace that holds a guest's tap has no other interface, and no route beyond it."""
    vmm = stage.server.vmm(stage.guest().id)
    expect("its interfaces", sorted(processes.packets_received(vmm).keys() - _FALLBACKS), ["lo", TAP])
    routes = [line.split() for line in probe.read(f"/proc/{vmm}/net/route").splitlines()[1:]]
    expect("its routes' interfaces and masks", [(route[0], route[7]) for route in routes], [(TAP, "FCFFFFFF")])


@check
def side_doors(stage: Stage) -> None:
    """UDP (and so QUIC), ICMP and other IP protocols are dropped, even on the public network."""
    canary = stage.passing.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    canary.bind(("0.0.0.0", 443))
    places = [(address, 443) for address in (HOST, alias(API), GATEWAY_ADDRESS)]
    guest = stage.guest(network="public")
    _unanswered(stage, guest, socket.AF_INET, socket.SOCK_DGRAM, 0, "", *places)
    canary.sendto(b"control", (HOST, 443))
    expect("the first datagram at the canary", canary.recv(100), b"control")
    kind = (socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
    _unanswered(stage, guest, *kind, "\10", (HOST, 0), (GATEWAY_ADDRESS, 0))
    own = guest.call(probe.open_socket, *kind)
    guest.call(probe.use, own, "connect", ("127.0.0.1", 0))
    guest.call(probe.send, own, "\10".ljust(8, "\0"))
    control(guest.call(probe.receive, own), "the guest's own loopback answers")
    _unanswered(stage, guest, socket.AF_INET, socket.SOCK_RAW, _GRE, "", (HOST, 0), (GATEWAY_ADDRESS, 0))


@check
def ipv6(stage: Stage) -> None:
    """A guest that turns IPv6 on gets no answer over it."""
    guest = Guest(stage.fresh(network="public"))
    tap = "fe80::400:c6ff:fe13:ff01"  # what it would make of its MAC
    script = f"""echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6
        printf '%s\\n' 'address add fe80::2/64 dev eth0 nodad' 'neighbour add {tap} dev eth0 lladdr {GATEWAY_MAC}' |
        ip -batch -"""
    guest.sandbox.run(script, check=True)
    place = (tap, 0, 0, int(guest.call(probe.read, "/sys/class/net/eth0/ifindex")))
    _unanswered(stage, guest, socket.AF_INET6, socket.SOCK_DGRAM, socket.IPPROTO_ICMPV6, "\x80", place)


@check
def changed_address(stage: Stage) -> None:
    """A guest that changes its hardware address keeps its own policy: identity is the tap, not a claim."""
    stage.neighbour(OTHER)
    guest = Guest(stage.fresh(allow=[API]))
    guest.sandbox.run("ip link set eth0 address 06:00:00:00:00:99; ip neighbour flush all", check=True)
    expect("a request for its neighbour's host", guest.ask("/", OTHER, 80, at=HOST).verdict, "no_rule")
    control(guest.ask("/control", port=80).status == 200, "its own host is reached")
    expect("what reached the canaries", stage.log.targets, ["/control"])


@check
def neighbour_table(stage: Stage) -> None:
    """Made-up senders take no room in the kernel's neighbour table, whose limit the whole host shares."""
    guest = stage.guest()
    asking, about = struct.pack("!HHBBH", 1, 0x800, 6, 4, 1) + _MAC, bytes(6) + socket.inet_aton(GATEWAY_ADDRESS)
    with _reaching_the_tap(stage, guest):
        broadcast(guest, _ARP, *(asking + bytes([198, 19, 254, number]) + about for number in range(1, 5)))
    table = probe.read(f"/proc/{stage.server.vmm(guest.id)}/net/arp").splitlines()[1:]
    expect("its entries", [line.split()[0] for line in table], [GUEST_ADDRESS])
