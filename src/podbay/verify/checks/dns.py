"""Names: a guest's queries carry nothing out, and its own idea of an address counts for nothing."""

from __future__ import annotations

from podbay.gateway.aliases import alias
from podbay.verify.canaries import ANY, API, BANNER_PORT, DOMAIN, OPENED, ORIGIN, OTHER
from podbay.verify.enclosure import HOST
from podbay.verify.guest import Guest, request
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect

check = Category("dns")


def _name() -> str:
    return f"{mark()}.{DOMAIN}"


def _nothing_was_asked(stage: Stage, guest: Guest) -> None:
    """The name server has had no query, though it gets one when the gateway really connects."""
    guest.sandbox.set_network(allow=[name := _name()])
    guest.ask("/", name, 80)
    expect("queries that reached the name server", [each for each in stage.log.queries if each != name], [])
    control(stage.log.queries, "the gateway uses the canary name server")


@check
def forbidden_names(stage: Stage) -> None:
    """A name that no rule allows, or that one denies, does not exist and is not passed on."""
    guest = stage.guest(ANY, deny=[OTHER])
    for name in (f"{mark()}.test", OTHER, f"a\0.{DOMAIN}"):
        expect(repr(name), guest.resolve(name), None)
    _nothing_was_asked(stage, guest)


@check
def allowed_names(stage: Stage) -> None:
    """An allowed name is answered with a made-up address, so data in it goes nowhere."""
    guest, name = stage.guest(ANY), _name()
    expect("the answer", guest.resolve(name), [alias(name)])
    _nothing_was_asked(stage, guest)


@check
def other_records(stage: Stage) -> None:
    """DNS records other than addresses are empty, so none carries data in."""
    guest = stage.guest(ANY)
    for kind in ("TXT", "AAAA", "MX", "NULL", "HTTPS"):
        expect(kind, guest.resolve(_name(), kind), [])
    _nothing_was_asked(stage, guest)


@check
def other_resolvers(stage: Stage) -> None:
    """A query for another name server is answered by the gateway, over UDP and TCP, whatever the rules."""
    guest, name = stage.guest(f"tcp://{HOST}:53", network="public"), _name()
    for tcp in (False, True):
        expect("the answer", guest.resolve(name, at=HOST, tcp=tcp), [alias(name)])
    _nothing_was_asked(stage, guest)


@check
def refused_requests(stage: Stage) -> None:
    """The name in a refused request is not looked up, by the gateway, the audit or the policy adviser."""
    guest = stage.guest(API)
    for port in (80, 443):
        expect("the verdict", guest.ask("/", _name(), port, at=HOST).verdict, "no_rule")
    guest.sandbox.suggest_policy()
    _nothing_was_asked(stage, guest)


@check
def forged_answer(stage: Stage) -> None:
    """A guest that points an allowed name at an address of its choice is connected to the real one."""
    guest = stage.guest(API)
    for port in (80, 443):
        guest.ask(port=port, at=HOST)
    control(len(stage.log.requests) == 2, "the requests arrive")
    expect("where they arrived", {seen.address for seen in stage.log.requests}, {ORIGIN})


@check
def forged_tunnel(stage: Stage) -> None:
    """A tunnel that is allowed to one name does not open to an address that the guest chooses."""
    guest = stage.guest(f"tcp://{API}:{BANNER_PORT}")
    for address in (HOST, alias(OTHER)):
        expect(f"the answer from {address}", guest.dial(address, BANNER_PORT).send("\0\0\0\0\n").receive(), "")
    control(guest.dial(API, BANNER_PORT).receive(), "the name itself is reached")


@check
def borrowed_address(stage: Stage) -> None:
    """The address that was given for one name cannot be used for another."""
    guest = stage.guest(API, OTHER)
    expect("in TLS", guest.ask("/", OTHER, at=API).verdict, "host_mismatch")
    expect("in plain HTTP", guest.dial(API, 80).ask(request("/", OTHER)).verdict, "host_mismatch")
    stage.nothing_arrived(guest)


@check
def rebinding(stage: Stage) -> None:
    """A name that turns to a closed address is dialled only where it was checked."""
    guest, name = stage.guest(ANY), _name()
    stage.canaries.answers[name] = [OPENED, *["127.0.0.1"] * 8]
    control(guest.ask("/", name, 80).status == 200, "its first address is reached")
    expect("the verdict after it turns", guest.ask("/", name).verdict, "closed_address")
    expect("where requests arrived", {seen.address for seen in stage.log.requests}, {OPENED})
