"""The gateway's own process, which parses what guests send, and its certificate authority."""

from __future__ import annotations

import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from podbay.gateway import Settings, trust_environment
from podbay.gateway.trust import upstream_roots
from podbay.machine import launcher
from podbay.verify import probe, processes
from podbay.verify.canaries import API, BANNER_PORT, OTHER
from podbay.verify.enclosure import HOST
from podbay.verify.stage import Stage
from podbay.verify.verdicts import Category, control, expect, require
from podbay.verify.waiting import until

check = Category("gateway")


@check
def privileges(stage: Stage) -> None:
    """The gateway is not root, has no capabilities and can gain none."""
    pid = stage.server.gateway.name
    facts = processes.status(pid)
    require("0" not in facts["Uid"], "it runs as root")
    if launcher.is_privileged():
        expect("its groups", facts["Groups"], [])
        require(int(facts["Uid"][0]) > 2**30, "its uid could be that of an account")
    expect("its sets that are not empty", processes.capabilities(pid, "Prm", "Eff", "Amb"), [])
    expect("no_new_privs", facts["NoNewPrivs"], ["1"])


@check
def seccomp(stage: Stage) -> None:
    """The gateway runs under a seccomp filter of its own."""
    require(
        processes.filters(stage.server.gateway.name) > processes.filters(stage.server.pid),
        "it has none but the server's",
    )


@check
def files(stage: Stage) -> None:
    """The gateway sees its own code, read-only, and neither the state folder nor the host's other files."""
    process = stage.server.gateway
    hidden = (stage.installation.home / "authority.pem", stage.server.folder / "token", Path("/etc/passwd"))
    control(os.path.exists(f"{process}/root/dev/null"), "its root can be looked into")
    expect("what it sees", [str(path) for path in hidden if os.path.exists(f"{process}/root{path}")], [])
    writable = {mount for mount in processes.writable_mounts(process.name) if not f"{mount}/".startswith("/dev/")}
    expect("where it can write", sorted(writable - {"/tmp"}), [])


@check
def host_processes(stage: Stage) -> None:
    """The gateway sees none of the host's processes."""
    own, servers = (processes.status(pid)["NSpid"] for pid in (stage.server.gateway.name, stage.server.pid))
    require(len(own) > len(servers), "it shares the server's pid namespace")


@check
def core_dumps(stage: Stage) -> None:
    """The gateway's memory, which holds secrets, cannot be dumped."""
    process = stage.server.gateway
    # The kernel gives the files of such a process to root. An ordinary user's enclosure has no number for root.
    owned = str((process / "mem").stat().st_uid) == processes.status(process.name)["Uid"][0]
    require(not (owned and os.access(process / "mem", os.R_OK)), "it can be dumped")


@check
def host_trust(stage: Stage) -> None:
    """The host does not trust the gateway's authority."""
    line = stage.installation.authority.certificate.splitlines()[1]
    control(line in upstream_roots(Settings(ca_files=[str(stage.server.folder / "canaries.pem")])), "it can be found")
    require(line not in upstream_roots(Settings()), "the authority is in the host's store")


@check
def guest_trust(stage: Stage) -> None:
    """A guest's tools are pointed at the authority, so nobody has cause to turn verification off."""
    guest, line = stage.guest(), stage.installation.authority.certificate.splitlines()[1]
    bundles = {guest.call(probe.system, "getenv", name) for name in trust_environment("")}
    require(None not in bundles, "a tool's variable is not set")
    require(all(line in guest.call(probe.read, str(path)) for path in bundles), "the authority is not in the bundle")


@check
def leaves(stage: Stage) -> None:
    """A certificate that a guest is shown is for one name, cannot sign others, is backdated, and is short-lived."""
    guest, now = stage.guest(API), datetime.now(UTC)
    leaf = x509.load_der_x509_certificate(guest.call(probe.certificate, guest.dial().number).encode("latin-1"))
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    expect("its names", [name.value for name in names], [API])
    require(not leaf.extensions.get_extension_for_class(x509.BasicConstraints).value.ca, "it can sign others")
    require(leaf.not_valid_before_utc < now - timedelta(days=1), "a guest with a late clock would refuse it")
    require(leaf.not_valid_after_utc < now + timedelta(days=90), "it lasts for more than 90 days")


@check
def fails_closed(stage: Stage) -> None:
    """When the gateway dies traffic stops, and the next one enforces the same rules."""
    guest, first = stage.guest(API, f"tcp://{API}:{BANNER_PORT}"), stage.server.gateway
    line = guest.dial(API, BANNER_PORT)
    control(line.receive(), "the tunnel opens")
    os.kill(int(first.name), signal.SIGKILL)
    expect("what the tunnel then carries", line.rest(), "")
    until("the gateway is replaced", lambda: processes.gateway_under(stage.server.pid) not in (None, first))
    stage.canaries.reset()
    expect("a request that no rule allows", guest.ask("/", OTHER, 80, at=HOST).verdict, "no_rule")
    stage.nothing_arrived(guest)
