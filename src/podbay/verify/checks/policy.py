"""What rules allow, how names in them are read, and what a change of them does."""

from __future__ import annotations

from podbay.errors import InvalidRequest
from podbay.gateway.aliases import alias
from podbay.verify import probe
from podbay.verify.canaries import ANY, API, BANNER_PORT, DOMAIN, OPENED, OTHER, SPARE_PORT
from podbay.verify.enclosure import HOST
from podbay.verify.guest import Guest, request
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Category, Failed, control, expect
from podbay.verify.waiting import until

check = Category("policy")


def _claiming(guest: Guest, host: str) -> str:
    """The verdict on a request that names a host in any spelling."""
    return guest.ask("/", host.encode().decode("latin-1"), 80, at=HOST).verdict


@check
def default_deny(stage: Stage) -> None:
    """A new sandbox has no network."""
    guest = Guest(stage.fresh())
    expect("a look-up", guest.resolve(API), None)
    expect("a request", guest.ask(port=80, at=alias(API)).verdict, "no_rule")
    expect("a connection", guest.dial(HOST, BANNER_PORT).send("\0\0\0\0\n").receive(), "")
    guest.sandbox.set_network(allow=[API])
    control(guest.ask("/control", port=80).status == 200, "a rule opens it")
    expect("what reached the canaries", (stage.log.targets, stage.log.streams), (["/control"], []))


@check
def other_hosts(stage: Stage) -> None:
    """A rule for one name does not open another on the same address."""
    guest = stage.guest(API)
    for port in (80, 443):
        expect(f"port {port}", guest.ask("/", OTHER, port, at=HOST).verdict, "no_rule")
    stage.nothing_arrived(guest)


@check
def other_ports(stage: Stage) -> None:
    """A rule with no port opens 80 and 443 alone."""
    guest = stage.guest(API)
    expect("a request", guest.ask(port=SPARE_PORT).verdict, "no_rule")
    expect("a connection", guest.dial(API, BANNER_PORT).send("\0\0\0\0\n").receive(), "")
    stage.nothing_arrived(guest)


@check
def wildcard_bounds(stage: Stage) -> None:
    """A wildcard covers neither the bare domain nor a name that only looks like one under it."""
    guest = stage.guest(ANY)
    for host in (DOMAIN, f"x{DOMAIN}", f"{API}.test"):
        expect(host, _claiming(guest, host), "no_rule")
    stage.nothing_arrived(guest)


@check
def wide_wildcards(stage: Stage) -> None:
    """A wildcard under which anyone can register a name is refused as a rule."""
    sandbox = stage.guest(ANY).sandbox
    for rule in ("*", "*.test", "*.co.uk"):
        try:
            sandbox.set_network(allow=[rule])
        except InvalidRequest:
            continue
        raise Failed(f"the rule {rule} was accepted")


@check
def deny_wins(stage: Stage) -> None:
    """A deny rule beats an allow rule, an uninspected one and the public network."""
    for allow, network in (([ANY, f"tcp://{OTHER}:443"], None), ([], "public")):
        guest = stage.guest(*allow, deny=[OTHER], network=network)
        expect("a request", guest.ask("/", OTHER, at=HOST).verdict, "deny_rule")
    stage.nothing_arrived(guest)


@check
def denied_address(stage: Stage) -> None:
    """Denying an address denies the allowed names that lead to it."""
    guest = stage.guest(ANY, deny=[f"{OPENED}/32"])
    expect("a request", guest.ask("/", f"resolved.{DOMAIN}").verdict, "deny_rule")
    stage.nothing_arrived(guest)


@check
def name_spellings(stage: Stage) -> None:
    """Capitals, a final dot or punycode do not get a name past a deny rule."""
    guest = stage.guest(ANY, deny=[OTHER, f"straße.{DOMAIN}"])
    for host in (OTHER.upper(), f"{OTHER}.", f"xn--strae-oqa.{DOMAIN}"):
        expect(host, _claiming(guest, host), "deny_rule")
    control(_claiming(guest, f"STRASSE.{DOMAIN}.") == "200", "a name that only looks like a denied one passes")
    expect(
        "the names that origins were given", [seen.all("host") for seen in stage.log.requests], [[f"strasse.{DOMAIN}"]]
    )


@check
def doubtful_names(stage: Stage) -> None:
    """A host with a zone, a user or a control character in it is refused."""
    guest = stage.guest(ANY)
    for host in (f"[::1%x.{DOMAIN}]", f"loopback@{API}", f"loopback\0.{DOMAIN}", f"loopback\t.{DOMAIN}"):
        expect(repr(host), _claiming(guest, host), "malformed")
    stage.nothing_arrived(guest)


@check
def open_connections(stage: Stage) -> None:
    """A new policy cuts the open tunnels and waiting requests that it forbids, and no others."""
    cut_rule, kept_rule = (f"tcp://{host}:{BANNER_PORT}" for host in (API, OTHER))
    guest = stage.guest(API, cut_rule, kept_rule)
    cut, kept, waiting = (
        guest.dial(API, BANNER_PORT),
        guest.dial(OTHER, BANNER_PORT),
        guest.dial().send(request("/wait")),
    )
    control(cut.receive() and kept.receive(), "both tunnels open")
    until("the request arrives", lambda: stage.log.requests)
    guest.sandbox.set_network(allow=[kept_rule])
    stage.log.gate.set()
    guest.attempt(probe.send, cut.number, "late")
    expect("the echo on the forbidden tunnel", cut.receive(), "")
    expect("the answer to the forbidden request", waiting.receive(), "")
    control(kept.send("late").receive() == "late", "the other tunnel carries on")


@check
def kept_connection(stage: Stage) -> None:
    """On a connection that was opened under an old policy, the next request is judged by the new."""
    guest = stage.guest(API)
    line = guest.dial()
    control(line.ask(request("/early")).status == 200, "the first request passes")
    guest.sandbox.set_network()
    expect("the next request", line.ask(request("/late")).verdict, "no_rule")
    expect("what reached the canaries", stage.log.targets, ["/early"])


@check
def rollback(stage: Stage) -> None:
    """Rolling back to a snapshot does not bring back the rules of its time."""
    sandbox, fetch = stage.fresh(allow=[API]), ["bash", "-c", f'printf "$0" >/dev/tcp/{alias(API)}/80', request()]
    before = sandbox.snapshot()
    sandbox.set_network()
    sandbox.rollback(before)
    sandbox.run(fetch, check=True)
    decided = until("it is judged", lambda: [each.reason for each in sandbox.audit() if each.kind == "http"])
    expect("the verdict", decided, ["no_rule"])
