"""The server's side of the gateway. It holds every sandbox's sockets and policy, so the process can be replaced."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from podbay.errors import Conflict, NotFound, OperationFailed
from podbay.gateway.aliases import Lookups
from podbay.gateway.authority import Authority
from podbay.gateway.child import Child, spawn
from podbay.gateway.control import Message
from podbay.gateway.decisions import Decision
from podbay.gateway.policy import Policy
from podbay.gateway.secrets import Secret
from podbay.gateway.settings import Settings
from podbay.gateway.transforms import Transform
from podbay.gateway.trust import upstream_roots

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5.0
_LONGEST_PAUSE = 5.0


class Doors(NamedTuple):
    """Sockets in a sandbox's network namespace: one listens for all its TCP, and one takes its DNS over UDP."""

    tcp: socket.socket
    dns: socket.socket


@dataclass
class _Sandbox:
    doors: Doors
    terms: Message = field(default_factory=lambda: {"policy": {}, "secrets": []}, repr=False)
    lookups: Lookups = field(default_factory=Lookups)

    def close(self) -> None:
        for door in self.doors:
            door.close()


class Gateway:
    """Use it from one event loop, as an async context manager. `on_decisions` is called on that loop."""

    def __init__(
        self, settings: Settings, authority: Authority, on_decisions: Callable[[str, list[Decision]], None]
    ) -> None:
        self._settings, self._authority, self._on_decisions = settings, authority, on_decisions
        self._sandboxes: dict[str, _Sandbox] = {}
        self._child: Child | None = None

    async def __aenter__(self) -> Self:
        roots = await asyncio.to_thread(upstream_roots, self._settings)
        authority = {"certificate": self._authority.certificate, "key": self._authority.key}
        self._greeting = {"type": "start", "settings": self._settings.as_json(), "roots": roots, "authority": authority}
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._keeper = asyncio.create_task(self._keep_running())
        try:
            await self._started
        except BaseException:
            await self._stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.flush()
        finally:
            await self._stop()

    @property
    def pid(self) -> int | None:
        """The jail's process id, or None while it is being replaced."""
        return self._child.process.pid if self._child else None

    def attach(self, sandbox_id: str, doors: Doors) -> None:
        """Serve a sandbox, allowing nothing. The doors now belong to the gateway, which closes them."""
        if sandbox_id in self._sandboxes:
            raise Conflict(f"the sandbox {sandbox_id} is already attached to the gateway")
        self._sandboxes[sandbox_id] = _Sandbox(doors)
        self._hand_over(sandbox_id)

    async def update(
        self,
        sandbox_id: str,
        policy: Policy,
        secrets: Sequence[Secret] = (),
        *,
        lookups: Iterable[str] = (),
        transforms: Sequence[Transform] = (),
    ) -> None:
        """Returns once nothing flows that the new terms forbid. `lookups` are names that the guest may have cached."""
        sandbox, names = self._sandbox(sandbox_id), list(lookups)
        sandbox.terms = {"policy": policy.as_json(), "secrets": [secret.reveal() for secret in secrets]}
        sandbox.terms["transforms"] = [transform.reveal() for transform in transforms]
        sandbox.lookups.add(names)
        # With no process nothing flows, and the next one starts from the new terms.
        if self._child:
            await self._child.ask({"type": "update", "id": sandbox_id, "lookups": names, **sandbox.terms})

    def detach(self, sandbox_id: str) -> None:
        """End the sandbox's connections. Its last decisions follow, by the next `flush`. Safe to repeat."""
        if sandbox := self._sandboxes.pop(sandbox_id, None):
            sandbox.close()
            if self._child:
                self._child.control.send({"type": "detach", "id": sandbox_id})

    async def flush(self) -> None:
        """Returns when every decision made so far has been given to `on_decisions`."""
        if self._child:
            await self._child.ask({"type": "flush"})

    def _sandbox(self, sandbox_id: str) -> _Sandbox:
        if sandbox_id not in self._sandboxes:
            raise NotFound(f"the sandbox {sandbox_id} is not attached to the gateway")
        return self._sandboxes[sandbox_id]

    def _hand_over(self, sandbox_id: str) -> None:
        if self._child:
            sandbox = self._sandboxes[sandbox_id]
            message = {"type": "attach", "id": sandbox_id, "lookups": list(sandbox.lookups), **sandbox.terms}
            self._child.control.send(message, sandbox.doors)

    def _receive(self, message: Message) -> None:
        decisions = [Decision.from_json(data) for data in message["decisions"]]
        if sandbox := self._sandboxes.get(message["id"]):
            sandbox.lookups.add(each.host for each in decisions if each.kind == "dns" and each.allowed)
        try:
            self._on_decisions(message["id"], decisions)
        except Exception:
            log.exception("could not store the network decisions of %s", message["id"])

    async def _keep_running(self) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                await self._run_once()
            except Exception as error:
                if not self._started.done():
                    self._started.set_exception(error)
                    return
                log.error("%s; sandboxes have no network until it has restarted", error)
            pause = 0.0 if time.monotonic() - began > _LONGEST_PAUSE else min(_LONGEST_PAUSE, pause * 2 + 0.05)
            await asyncio.sleep(pause)

    async def _run_once(self) -> None:
        try:
            async with spawn(self._receive) as child, asyncio.TaskGroup() as group:
                child.control.send(self._greeting)
                watcher = group.create_task(self._watch(child))
                cause = await child.control.closed
                watcher.cancel()
        finally:
            self._child = None
        raise OperationFailed(f"the gateway process ended ({cause or 'its own output, above, may say why'})")

    async def _watch(self, child: Child) -> None:
        """Put the process to work, then prove now and then that it answers, and pass on changes of resolver."""
        while await child.ask({"type": "resolver", "conf": _text("/etc/resolv.conf"), "hosts": _text("/etc/hosts")}):
            if self._child is not child:
                self._child = child
                for sandbox_id in self._sandboxes:
                    self._hand_over(sandbox_id)
            if not self._started.done():
                self._started.set_result(None)
            await asyncio.sleep(_CHECK_SECONDS)

    async def _stop(self) -> None:
        self._keeper.cancel()
        try:
            await asyncio.wait([self._keeper])
        finally:
            while self._sandboxes:
                self._sandboxes.popitem()[1].close()


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
