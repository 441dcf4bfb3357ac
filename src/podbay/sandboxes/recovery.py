"""Takes back what the last server left, however it ended."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from podbay.errors import PodbayError
from podbay.machine.cell import Cell
from podbay.machine.jail import Jail
from podbay.machine.vm import Vm
from podbay.sandboxes.host import Host
from podbay.sandboxes.lifecycle import LIVE, State
from podbay.sandboxes.sandbox import Sandbox

_LOST = (
    "its VM was lost, as in a restart of the host, so it was booted from its disk. Its processes are gone; "
    "rolling back to a snapshot brings them back"
)


async def clear(folder: Path) -> None:
    """For a VM that had no owner."""
    if cell := Cell.find(folder):
        await cell.destroy()
    shutil.rmtree(folder, ignore_errors=True)


async def adopt(host: Host, sandbox: Sandbox) -> bool:
    """Returns whether the sandbox was running and now has to be booted."""
    record, cell = sandbox.record, Cell.find(sandbox.folder)
    if cell and record.state in LIVE:
        with suppress(OSError, PodbayError):
            vm = Vm(await (await host.catalog.driver(record.runtime, record.kit)).adopt(cell))
            await Jail.reopen(cell)
            host.network.attach(sandbox.id, vm)
            await host.network.enforce(record, lookups_of=sandbox.id)
            sandbox.commands.adopt(vm.channel)
            # The last server may have ended between telling the VM and recording it, or in the middle of a capture.
            await (vm.freeze() if record.state == State.PAUSED else vm.thaw())
            sandbox.run_on(vm)
            sandbox.mounts.serve(vm.channel)
            sandbox.history.changed = True
            return False
    if cell:
        await cell.destroy()
    if record.state in LIVE:
        sandbox.lose_memory(_LOST)
        return True
    return False
