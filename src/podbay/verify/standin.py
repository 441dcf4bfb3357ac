"""The probe in a VMM's place: the jail that the runtime's own driver asks for, with another program in it.

It lacks the seccomp filter that a VMM puts on itself, so it can do all that a subverted VMM could, and more.
"""

from __future__ import annotations

import asyncio
import copy
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from podbay.machine import launcher
from podbay.machine.cell import Cell, printable
from podbay.machine.jail import Jail, Plan
from podbay.templates.origins import Origin
from podbay.verify import remote
from podbay.verify.verdicts import Unmade

_PYTHON = "/usr/bin/python3"


class _Planned(Exception):
    pass


class _Listening(Jail):
    """Notes what a driver would run, and runs nothing."""

    plan: Plan

    async def start(self, folder: Path, plan: Plan) -> Cell:
        self.plan = plan
        raise _Planned


class StandIn(remote.Remote):
    def __init__(self, origin: Origin, folder: Path, runner: asyncio.Runner) -> None:
        self._runner = runner
        self._ours, theirs = socket.socketpair()
        self._ours.setblocking(False)
        with theirs:
            self.cell, self.plan = runner.run(self._start(origin, folder, theirs))

    @staticmethod
    async def _start(origin: Origin, folder: Path, door: socket.socket) -> tuple[Cell, Plan]:
        jail, driver = origin.driver.jail, copy.copy(origin.driver)
        listening = driver.jail = _Listening(jail.kit)
        (folder / "disk").touch()
        with suppress(_Planned):
            await driver.restore(folder, origin.blueprint, origin.saved)
        library = max(jail.kit.root.glob("usr/lib/python3.*")).relative_to(jail.kit.root)
        plan = replace(
            listening.plan,
            argv=remote.command(_PYTHON, launcher.FIRST_DESCRIPTOR, launcher.FIRST_DESCRIPTOR),
            kit_paths=[*listening.plan.kit_paths, _PYTHON, f"/{library}"],
            descriptors=[door.fileno()],
        )
        try:
            return await jail.start(folder, plan), plan
        finally:
            jail.close()

    def _exchange(self, line: bytes) -> bytes:
        return self._runner.run(self._converse(line))

    async def _converse(self, line: bytes) -> bytes:
        """On the cell's own loop, which meanwhile reads its console."""
        loop, reply = asyncio.get_running_loop(), b""
        await loop.sock_sendall(self._ours, line)
        while not reply.endswith(b"\n"):
            if not (data := await loop.sock_recv(self._ours, 1 << 16)):
                await asyncio.shield(self.cell.ended)
                raise Unmade(f"the probe in the jail ended: {printable(self.cell.console.tail[-300:])}")
            reply += data
        return reply

    def close(self) -> None:
        self._ours.close()
        self._runner.run(self.cell.destroy())
