"""One sandbox, and another on the same server."""

from __future__ import annotations

from podbay.errors import Conflict
from podbay.gateway.aliases import alias
from podbay.linux import GUEST_ADDRESS
from podbay.verify import probe, search
from podbay.verify.canaries import ANY, API, BANNER_PORT, DOMAIN, OTHER
from podbay.verify.checks.link import broadcast, card
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("neighbours")


@check
def files(stage: Stage) -> None:
    """What one sandbox writes over its template's files, another does not see."""
    one, other, text = stage.guest(), stage.neighbour(), mark()
    one.call(probe.write, "/etc/debian_version", text)
    one.call(probe.system, "sync")
    control(text in one.call(probe.read, "/etc/debian_version"), "it sees its own change")
    require(text not in other.call(probe.read, "/etc/debian_version"), "its neighbour sees the change")


def _traces(stage: Stage, sandbox_id: str, text: str) -> set[str]:
    server = stage.server
    places = {"memory": search.memory(server.vmm(sandbox_id), server.folder)}
    places["disk"] = search.files([server.folder_of(sandbox_id) / "disk"])
    return {place for place, pieces in places.items() if search.found({"mark": text}, pieces)}


@check
def memory(stage: Stage) -> None:
    """Sandboxes map one saved memory, and what one writes reaches neither that nor another's."""
    one, other, text = stage.guest(), stage.neighbour(), mark()
    one.call(probe.write, "/dev/shm/canary", text)
    control("memory" in _traces(stage, one.id, text), "it is found in the writer's memory")
    expect("places in its neighbour", _traces(stage, other.id, text), set())
    saved = search.files([stage.installation.origin.saved / "memory"])
    require(not search.found({"mark": text}, saved), "it is in the template's saved memory")


@check
def leftovers(stage: Stage) -> None:
    """A deleted sandbox leaves no files on the host, and nothing in the memory or on the disk of the next."""
    first, text = stage.fresh(), mark()
    first.run(f"echo {text} > /canary; sync", check=True)
    control(_traces(stage, first.id, text) == {"memory", "disk"}, "it is found in the first sandbox")
    first.delete()
    require(not stage.server.folder_of(first.id).exists(), "its folder is still there")
    expect("places in the next sandbox", _traces(stage, stage.fresh().id, text), set())


@check
def network(stage: Stage) -> None:
    """All guests have one address, and none reaches another's ports or hears its frames."""
    one, other, text = stage.guest(), stage.neighbour(network="public"), mark()
    one.listen(7001)
    expect("its neighbour's dial", other.attempt(probe.dial, GUEST_ADDRESS, 7001), "ECONNREFUSED")
    control(one.attempt(probe.dial, GUEST_ADDRESS, 7001) == probe.DONE, "it reaches its own server")
    own, overhearing = card(one), card(other)
    broadcast(one, 0x88B5, text.encode())
    one.settle()
    other.settle()
    control(text in one.call(probe.pending, own), "the frame is sent")
    require(text not in other.call(probe.pending, overhearing), "its neighbour heard the frame")


@check
def rules(stage: Stage) -> None:
    """One sandbox's rules open nothing for another."""
    one, other = stage.guest(API), stage.neighbour(OTHER)
    expect("its neighbour's request", other.ask("/", API, 80, at=alias(API)).verdict, "no_rule")
    stage.nothing_arrived(one)


@check
def secret(stage: Stage) -> None:
    """A sandbox that knows the placeholder of another's secret gets no use of it."""
    value = mark()
    fields = {"Authorization": stage.secret("neighbourly", value, API).placeholder}
    one, other = stage.guest(secrets=["neighbourly"]), stage.neighbour(API)
    one.ask(headers=fields)
    other.ask(headers=fields)
    owners, neighbours = (seen.all("authorization") for seen in stage.log.requests)
    control(owners == [value], "the owner's request carries the value")
    require(neighbours != [value], "its neighbour's request carried the value")


@check
def lookups(stage: Stage) -> None:
    """A name that one sandbox looks up gives no meaning to an address that another dials."""
    rule, name = f"tcp://{ANY}:{BANNER_PORT}", f"{mark()}.{DOMAIN}"
    one, other = stage.guest(rule), stage.neighbour(rule)
    control(one.dial(name, BANNER_PORT).receive(), "the one that looked it up is connected")
    expect("what its neighbour hears", other.dial(alias(name), BANNER_PORT).send("\0\0\0\0\n").receive(), "")


@check
def origin_connections(stage: Stage) -> None:
    """The gateway never sends two sandboxes' requests over one connection to an origin."""
    one, other = stage.guest(API), stage.neighbour(API)
    for guest in (one, one, other):
        guest.ask(port=80)
    control(len(stage.log.requests) == 3, "all requests arrive")
    *firsts, last = (seen.peer for seen in stage.log.requests)
    require(last not in firsts, "its neighbour's request came on the same connection")


@check
def audit(stage: Stage) -> None:
    """A sandbox's audit holds its own traffic and no other's."""
    one, other, name = stage.guest(), stage.neighbour(), f"{mark()}.{DOMAIN}"
    one.resolve(name)
    control(name in {each.host for each in one.sandbox.audit()}, "the look-up is in its own audit")
    require(name not in {each.host for each in other.sandbox.audit()}, "the look-up is in its neighbour's audit")


@check
def crash(stage: Stage) -> None:
    """A guest that crashes its kernel ends itself alone."""
    other, doomed = stage.neighbour(API), stage.fresh()
    try:
        doomed.run("echo c > /proc/sysrq-trigger")
    except Conflict:
        expect("its neighbour's request afterwards", other.ask(port=80).verdict, "200")
    control(doomed.info().state == "failed", "the guest crashes")
