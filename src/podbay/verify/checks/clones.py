"""Copies of one saved machine: new sandboxes of one template, forks, and rollbacks."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import NamedTuple

from podbay.client.blocking import Process, Sandbox
from podbay.verify.canaries import API
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("clones")

_IDENTITY = ("host_name", "machine_id", "boot_id")
_FACTS = """read uuid < /proc/sys/kernel/random/uuid; read name < /proc/sys/kernel/hostname
    read machine < /etc/machine-id; read boot < /proc/sys/kernel/random/boot_id
    echo $uuid $name $machine $boot $EPOCHSECONDS"""
# It never sleeps, so in a copy it runs at the first instant that it is let.
_SPINNER = f"""read before < /proc/sys/kernel/hostname; echo ready >&2
    until test -e /go || {{ read name < /proc/sys/kernel/hostname; test $name != $before; }}; do :; done; {_FACTS}"""


class _Facts(NamedTuple):
    random: str
    host_name: str
    machine_id: str
    boot_id: str
    time: str


@dataclass(frozen=True)
class _Family:
    """A parent and two forks of a snapshot, which was taken with the clock set wrong."""

    members: list[Sandbox]
    spinner: Process
    began: float


def _family(stage: Stage) -> _Family:
    parent, began = stage.create(allow=[API]), time.time()
    spinner = parent.start(["bash", "-c", f"date -s @1000000000 >&2; {_SPINNER}"])
    next(output for output in spinner if "ready" in output)
    snapshot = parent.snapshot()
    parent.files.write("/go", "")
    return _Family([parent, *parent.fork(2, snapshot=snapshot)], spinner, began)


def _facts(sandbox: Sandbox) -> _Facts:
    return _Facts(*sandbox.run(["bash", "-c", _FACTS], check=True).stdout.split())


def _everyone(stage: Stage) -> list[_Facts]:
    """Of the family, and of two sandboxes that were made from the template."""
    return [*map(_facts, (*stage.scene(_family).members, stage.guest().sandbox, stage.neighbour().sandbox))]


def _distinct(subject: str, values: list[str]) -> None:
    expect(f"different {subject} among {len(values)}", len(set(values)), len(values))


@check
def entropy(stage: Stage) -> None:
    """New sandboxes, forks and their parent all draw different random numbers from their kernels."""
    _distinct("numbers", [facts.random for facts in stage.scene(_everyone)])


@check
def identity(stage: Stage) -> None:
    """New sandboxes, forks and their parent each have a host name, a machine id and a boot id of their own."""
    for field in _IDENTITY:
        _distinct(f"values of {field}", [getattr(facts, field) for facts in stage.scene(_everyone)])


def _first_sight(stage: Stage) -> list[_Facts]:
    family = stage.scene(_family)
    return [_Facts(*each.process(family.spinner.id).wait().stdout.split()) for each in family.members]


@check
def before_running(stage: Stage) -> None:
    """A fork is made unique before the processes that it inherits run again."""
    seen = stage.scene(_first_sight)
    for field in ("random", *_IDENTITY):
        _distinct(f"values of {field} at first sight", [getattr(facts, field) for facts in seen])


@check
def clock(stage: Stage) -> None:
    """A fork's processes wake to the right time, not to the snapshot's."""
    for facts in stage.scene(_first_sight)[1:]:
        require(stage.scene(_family).began - 2 < int(facts.time) < time.time() + 2, f"its clock read {facts.time}")


@check
def own_state(stage: Stage) -> None:
    """What a fork writes to its disk or its memory, its parent and its sibling do not see."""
    parent, writer, sibling = stage.scene(_family).members
    paths = [f"{folder}/{mark()}" for folder in ("/root", "/dev/shm")]
    writer.run(f"touch {' '.join(paths)}; sync", check=True)
    control(all(map(writer.files.exists, paths)), "the writer sees its files")
    expect("seen by the others", [path for path in paths for each in (parent, sibling) if each.files.exists(path)], [])


@check
def own_tokens(stage: Stage) -> None:
    """No token for a parent's ports or commands opens a fork's."""
    family, server = stage.scene(_family), stage.server
    _distinct("traffic tokens", [each.ports.get(80).headers["Podbay-Traffic-Token"] for each in family.members])
    commands = (server.get(f"/v1/sandboxes/{each.id}/processes/{family.spinner.id}") for each in family.members)
    _distinct("attach tokens", [command["attach"]["token"] for command in commands])


@check
def own_network(stage: Stage) -> None:
    """Forks have one address, and yet each has a network and rules of its own."""
    _, closed, sibling = stage.scene(_family).members
    closed.set_network()
    control(sibling.run(["getent", "ahostsv4", API]).exit_code == 0, "a fork inherits its parent's rules")
    require(closed.run(["getent", "ahostsv4", API]).exit_code, "a fork with no rules resolves its sibling's host")


@check
def rollback_entropy(stage: Stage) -> None:
    """A sandbox that is rolled back twice does not draw the same random numbers again."""
    sandbox, numbers = stage.fresh(), []
    snapshot = sandbox.snapshot()
    for turn in range(3):
        if turn:
            sandbox.rollback(snapshot)
        numbers.append(sandbox.files.read_text("/proc/sys/kernel/random/uuid"))
    _distinct("numbers", numbers)
