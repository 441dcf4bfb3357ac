"""A running gateway and the sandboxes on it."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from podbay.gateway import Authority, Gateway, Policy, guest_roots
from tests.gateway.guest import stand_in

_numbers = itertools.count()


class Box:
    """A sandbox: its guest's commands, with its policy and audit."""

    def __init__(self, rig, guest, sandbox_id):
        self.id, self._rig, self._guest = sandbox_id, rig, guest

    def __getattr__(self, name):
        return getattr(self._guest, name)

    async def allow(self, *rules, deny=(), network=None, secrets=(), lookups=()):
        await self._rig.gateway.update(self.id, Policy.parse(rules, deny, network), secrets, lookups=lookups)

    async def audit(self, *kinds):
        await self._rig.gateway.flush()
        return [each for each in self._rig.decisions[self.id] if not kinds or each.kind in kinds]


class Rig:
    def __init__(self, settings, folder):
        self.authority, self.decisions = Authority.create(), defaultdict(list)
        self.gateway = Gateway(settings, self.authority, lambda box, batch: self.decisions[box].extend(batch))
        self.boxes = ExitStack()
        self._folder, self._roots = folder, guest_roots(settings, self.authority)

    def box(self):
        sandbox_id = f"box-{next(_numbers)}"
        (self._folder / sandbox_id).mkdir()
        guest, doors = self.boxes.enter_context(stand_in(self._folder / sandbox_id, self._roots))
        self.gateway.attach(sandbox_id, doors)
        self.boxes.callback(self.gateway.detach, sandbox_id)
        return Box(self, guest, sandbox_id)

    @property
    def process(self):
        """The /proc folder of the Python process inside the jail."""
        return innermost(self.gateway.pid)


def innermost(pid):
    while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        pid = children[0]
    return Path(f"/proc/{pid}")


def status(process):
    return {line.split(":")[0]: line.split()[1:] for line in (process / "status").read_text().splitlines()}


@asynccontextmanager
async def running(settings, folder):
    rig = Rig(settings, folder)
    async with rig.gateway:
        with rig.boxes:
            yield rig


async def until(condition):
    """For a condition that another thread or process brings about."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
