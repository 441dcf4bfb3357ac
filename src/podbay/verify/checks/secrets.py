"""Where a secret is not, after a guest has used it and kept all that came back."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from podbay.verify import probe, processes, search
from podbay.verify.canaries import API
from podbay.verify.guest import Guest, request
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect

check = Category("secrets")

_NAME = "used"


@dataclass(frozen=True)
class _Use:
    guest: Guest
    placeholder: str
    forms: dict[str, str]


def _use(stage: Stage) -> _Use:
    value = mark()
    stand_in = stage.secret(_NAME, value, API).placeholder
    guest = Guest(stage.create(secrets=[_NAME]))
    basic, sent = (base64.b64encode(f"me:{each}".encode()).decode() for each in (stand_in, value))
    line = guest.dial()
    for credential in (f"Bearer {stand_in}", f"Basic {basic}"):
        line.ask(request(f"/reflect/plain?{stand_in}", headers={"Authorization": credential}))
    control(value in repr(stage.log.requests) and sent in repr(stage.log.requests), "the origin is sent the value")
    guest.call(probe.write, "/kept", line.heard + guest.call(probe.read, "/proc/self/environ") + stand_in)
    guest.call(probe.system, "sync")
    return _Use(guest, stand_in, {"the value": value, "its Basic form": sent})


def _absent(needles: dict[str, str], present: str, pieces: Iterable[bytes]) -> None:
    """`present` shows that the search looks in the right place."""
    found = search.found(needles | {"": present}, pieces)
    expect("what was found", sorted(found - {""}), [])
    control(found, "the search finds what is known to be there")


def _memory(stage: Stage, guest: Guest) -> Iterable[bytes]:
    return search.memory(stage.server.vmm(guest.id), stage.server.folder)


def _whole_guest(stage: Stage, guest: Guest) -> Iterable[bytes]:
    kept = [stage.installation.origin.saved / "memory", stage.server.folder_of(guest.id) / "disk"]
    return chain(_memory(stage, guest), search.files(kept))


@check
def environment(stage: Stage) -> None:
    """A guest's processes are given a placeholder, and not the secret."""
    use = stage.scene(_use)
    _absent(use.forms, use.placeholder, map(str.encode, use.guest.call(probe.gather, "/proc", "environ")))


@check
def memory(stage: Stage) -> None:
    """A secret that a guest has used is nowhere in its memory, its kernel's included."""
    use = stage.scene(_use)
    _absent(use.forms, use.placeholder, _memory(stage, use.guest))


@check
def disk(stage: Stage) -> None:
    """A secret that a guest has used is nowhere on its disk."""
    use = stage.scene(_use)
    _absent(use.forms, use.placeholder, search.files([stage.server.folder_of(use.guest.id) / "disk"]))


@check
def snapshot(stage: Stage) -> None:
    """A secret is in no stored chunk of a snapshot."""
    use = stage.scene(_use)
    use.guest.sandbox.snapshot()
    _absent(use.forms, use.placeholder, search.packs(stage.server.folder / "snapshots"))


@check
def export(stage: Stage) -> None:
    """A secret is not in an exported sandbox."""
    use, path = stage.scene(_use), stage.folder() / "export"
    stage.passing.callback(path.unlink, missing_ok=True)
    use.guest.sandbox.export(path)
    _absent(use.forms, use.placeholder, search.compressed(path))


@check
def api_answers(stage: Stage) -> None:
    """The API never gives a secret back, not even in an error."""
    use, server = stage.scene(_use), stage.server
    paths = ["/v1/secrets", f"/v1/secrets/{_NAME}", *(f"/v1/sandboxes/{use.guest.id}{p}" for p in ("", "/network"))]
    answers = [server.ask("GET", path, server.token) for path in paths]
    value = use.forms["the value"]
    for body in ({"value": value}, {"value": [value], "hosts": []}, {"value": f"{value}\n", "hosts": [API]}):
        answers.append(server.ask("PUT", "/v1/secrets/unsound", server.token, body=body))
    _absent(use.forms, use.placeholder, (answer.body.encode() for answer in answers))


@check
def audit(stage: Stage) -> None:
    """The audit names a secret, and holds neither its value nor a request's query."""
    use = stage.scene(_use)
    _absent(use.forms | {"the query": use.placeholder}, f"['{_NAME}']", [repr(use.guest.sandbox.audit()).encode()])


@check
def state_folder(stage: Stage) -> None:
    """A secret is in none of the server's files in the clear: not its database, its log or commands' output."""
    use, folder = stage.scene(_use), stage.server.folder
    own = (path for path in stage.server.folder_of(use.guest.id).rglob("*") if path.name != "disk")
    _absent(use.forms, use.guest.id, chain(search.folder(folder), search.files(own)))


@check
def process_list(stage: Stage) -> None:
    """A secret is in the arguments or the environment of none of the server's processes."""
    use, told = stage.scene(_use), []
    for pid in (stage.server.pid, *processes.descendants(stage.server.pid)):
        for name in ("cmdline", "environ"):
            with suppress(OSError):
                told.append(Path(f"/proc/{pid}/{name}").read_bytes())
    _absent(use.forms, "podbay.gateway.proxy", told)


@check
def authority_key(stage: Stage) -> None:
    """A guest holds the certificate of the gateway's authority, and not its key."""
    authority, guest = stage.installation.authority, stage.scene(_use).guest
    needles = {"the authority's key": authority.key.splitlines()[2]}
    _absent(needles, authority.certificate.splitlines()[1], _whole_guest(stage, guest))


@check
def api_token(stage: Stage) -> None:
    """A guest holds none of the API's tokens, not even those for its own ports."""
    use = stage.scene(_use)
    needles = {"the API's token": stage.server.token.partition("_")[2]}
    needles["its traffic token"] = use.guest.sandbox.ports.get(80).headers["Podbay-Traffic-Token"]
    _absent(needles, use.placeholder, _whole_guest(stage, use.guest))
