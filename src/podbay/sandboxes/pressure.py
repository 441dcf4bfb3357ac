"""Disks are overcommitted. When the host's runs short, the sandboxes that are filling it stop, and no other fails."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress

from podbay.errors import PodbayError
from podbay.machine.driver import MIB
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.sandbox import Sandbox

log = logging.getLogger(__name__)

_INTERVAL = 0.25
# What each may add to its disk once the host's is short, so that ordinary work goes on.
_ALLOWANCE = 16 * MIB


async def guard_disk(fleet: Fleet) -> None:
    sizes: dict[Sandbox, int] = {}
    while True:
        await asyncio.sleep(_INTERVAL)
        if not fleet.capacity.disk_shortage():
            sizes.clear()
            continue
        for sandbox in fleet.all():
            with suppress(FileNotFoundError, PodbayError):
                if sandbox.record.state == State.RUNNING:
                    size = (sandbox.folder / "disk").stat().st_blocks * 512
                    if size > sizes.setdefault(sandbox, size) + _ALLOWANCE:
                        log.warning("%s is paused, since it is filling the host's disk", sandbox.id)
                        await sandbox.pause(until_room=True)
