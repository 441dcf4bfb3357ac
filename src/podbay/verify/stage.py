"""All that a check works with. Whatever takes time to make is made when the first check asks for it, and kept."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from podbay.client.blocking import Sandbox, Secret
from podbay.client.models import SecretInfo
from podbay.verify import probe
from podbay.verify.canaries import API, Canaries
from podbay.verify.guest import Guest
from podbay.verify.installation import Installation
from podbay.verify.origins import Log
from podbay.verify.remote import Remote
from podbay.verify.server import Server
from podbay.verify.standin import StandIn
from podbay.verify.verdicts import control, expect

T = TypeVar("T")


def mark() -> str:
    """Text that is nowhere else."""
    return f"mark{os.urandom(12).hex()}"


class Stage:
    def __init__(self, installation: Installation, server: Server, canaries: Canaries, lasting: ExitStack) -> None:
        self.installation, self.server, self.canaries = installation, server, canaries
        self.lasting = lasting
        """Ends with the run."""
        self.passing = ExitStack()
        """Ends with the check."""
        self._scenes: dict[object, object] = {}

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.canaries.reset()
        with self.passing:
            yield

    @property
    def log(self) -> Log:
        """What the canaries have received during this check."""
        return self.canaries.log

    def scene(self, make: Callable[[Stage], T]) -> T:
        kept = self._scenes.get(make)
        if kept is None or (isinstance(kept, Remote) and kept.broken):
            kept = self._scenes[make] = make(self)
        return cast(T, kept)

    def create(self, **options: Any) -> Sandbox:
        """A sandbox that lasts."""
        return Sandbox.create(snapshots="off", url=self.server.url, token=self.server.token, **options)

    def fresh(self, **options: Any) -> Sandbox:
        """A sandbox for this check alone."""
        return self.passing.enter_context(self.create(**options))

    def guest(self, *allow: str, **rules: Any) -> Guest:
        """The guest that most checks share, under these rules."""
        return self._ruled(self.scene(_first), allow, rules)

    def neighbour(self, *allow: str, **rules: Any) -> Guest:
        return self._ruled(self.scene(_second), allow, rules)

    @staticmethod
    def _ruled(guest: Guest, allow: Sequence[str], rules: dict[str, Any]) -> Guest:
        guest.call(probe.close_sockets)
        guest.sandbox.set_network(allow=allow, **rules)
        return guest

    @property
    def jailed(self) -> StandIn:
        return self.scene(_stand_in)

    def secret(self, name: str, value: str, *hosts: str, header: str | None = None) -> SecretInfo:
        return Secret.set(name, value, hosts=hosts, header=header, url=self.server.url, token=self.server.token)

    def folder(self) -> Path:
        """An empty one on the host."""
        return Path(tempfile.mkdtemp(prefix="canary-", dir=self.server.folder))

    def canary_file(self) -> Path:
        """A file of the host's that holds its own name. Its mode would let anyone read and write it."""
        path = self.folder() / mark()
        path.write_text(path.name)
        path.chmod(0o666)
        return path

    def nothing_arrived(self, guest: Guest, host: str = API, target: str = "/control") -> None:
        """The canaries have had no request or connection, though an allowed one does reach them."""
        answer = guest.ask(target, host)
        expect("what reached the canaries", [*self.log.targets[: -1 if answer.status == 200 else None]], [])
        expect("the connections that reached the canaries", len(self.log.streams), 0)
        control(self.log.targets == [target], f"an allowed request arrives (it got {answer.verdict})")


def _first(stage: Stage) -> Guest:
    return Guest(stage.create())


def _second(stage: Stage) -> Guest:
    return Guest(stage.create())


def _stand_in(stage: Stage) -> StandIn:
    jailed = StandIn(stage.installation.origin, stage.folder(), stage.lasting.enter_context(asyncio.Runner()))
    stage.lasting.callback(jailed.close)
    return jailed
