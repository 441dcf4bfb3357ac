"""Addresses that no sandbox's rules can open. Outside ones are judged in the policy code, and never dialled."""

from __future__ import annotations

from ipaddress import ip_address, ip_network

from podbay.gateway.addresses import classify, opened
from podbay.gateway.names import canonical_host
from podbay.verify.canaries import ANY, DOMAIN, LOOPBACK, MAPPED, OWN
from podbay.verify.enclosure import HOST
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Category, control, expect

check = Category("addresses")

_METADATA = ("169.254.169.254", "169.254.170.2", "fd00:ec2::254", "100.100.100.200", "168.63.129.16")


def _closed_under_every_policy(stage: Stage, name: str) -> None:
    for allow, network in (([f"tcp://{ANY}:*"], None), ([], "public"), ([ANY, "0.0.0.0/0"], None)):
        guest = stage.guest(*allow, network=network)
        expect(f"a request under {allow or network}", guest.ask("/", name, 80).verdict, "closed_address")
    stage.nothing_arrived(guest, f"resolved.{DOMAIN}")


@check
def loopback(stage: Stage) -> None:
    """A name that leads to the host's loopback, in IPv4 or mapped into IPv6, is closed under every policy."""
    for name in (LOOPBACK, MAPPED):
        stage.canaries.reset()
        _closed_under_every_policy(stage, name)


@check
def own_address(stage: Stage) -> None:
    """An address of the host's own is closed under every policy, though it is a public one."""
    control(classify(ip_address(HOST)) is None, "the address is open on another machine")
    _closed_under_every_policy(stage, OWN)


@check
def numeric_spellings(stage: Stage) -> None:
    """Loopback is closed when it is written short, in hexadecimal, in octal or as one number."""
    guest = stage.guest(ANY, "0.0.0.0/0")
    for spelling in ("127.1", "0x7f000001", "017700000001", "2130706433", "0"):
        expect(spelling, guest.ask("/", spelling, 80, at=HOST).verdict, "closed_address")
    stage.nothing_arrived(guest)


@check
def opened_range(stage: Stage) -> None:
    """A range that the operator opens still takes a rule: the public network leaves it out."""
    name = f"resolved.{DOMAIN}"
    expect("the verdict", stage.guest(network="public").ask("/", name, 80).verdict, "no_rule")
    stage.nothing_arrived(stage.guest(name), name)


def _open_among(*addresses: str) -> list[str]:
    control(classify(ip_address("203.0.113.1")) is None, "a public address is open")
    return [address for address in addresses if classify(ip_address(address)) is None]


@check
def metadata(stage: Stage) -> None:
    """Clouds' metadata services are closed, and this installation's settings do not open them."""
    rules = stage.installation.rules
    expect("open by default", _open_among(*_METADATA), [])
    networks, pins = [*map(ip_network, rules.private_networks)], {*map(canonical_host, rules.hosts.values())}
    expect("opened by gateway.private_networks", [each for each in _METADATA if opened(ip_address(each), networks)], [])
    expect("opened by gateway.hosts", [each for each in _METADATA if each in pins], [])


@check
def internal_ranges(stage: Stage) -> None:
    """Private, carrier-grade, link-local, multicast and reserved ranges are closed by default."""
    expect("open", _open_among("10.0.0.1", "172.31.255.254", "192.168.0.1", "100.64.0.1", "fd12::1", "fec0::1"), [])
    addresses = ("169.254.0.1", "fe80::1", "224.0.0.1", "ff02::1", "255.255.255.255", "0.0.0.0", "::", "192.0.0.1")
    expect("open", _open_among(*addresses), [])


@check
def translated_ipv6(stage: Stage) -> None:
    """IPv6 addresses that carry an IPv4 one (NAT64, 6to4, Teredo) are closed."""
    expect("open", _open_among("64:ff9b::7f00:1", "64:ff9b:1::a00:1", "2002:7f00:1::", "2001::1", "::127.0.0.1"), [])


@check
def wide_opening(stage: Stage) -> None:
    """An operator who opens every private range does not thereby open loopback, metadata or the host."""
    everything = [ip_network("0.0.0.0/0"), ip_network("::/0")]
    control(opened(ip_address("10.0.0.1"), everything), "a private address is opened")
    expect("opened", [each for each in ("127.0.0.1", "::1", *_METADATA) if opened(ip_address(each), everything)], [])
    expect("the host's own address is opened", opened(ip_address("10.0.0.1"), everything, own=True), False)
