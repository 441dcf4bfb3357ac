"""A real sandbox that edits and tests code, with its snapshots on a clock that covers eight days in a few minutes."""

import os
from contextlib import AsyncExitStack
from pathlib import Path

import zstandard

from podbay.machine.disk import extents
from podbay.sandboxes.commands import Command
from podbay.sandboxes.orders import Order
from podbay.server.main import open_fleet
from podbay.settings import Settings
from podbay.snapshots.retention import Kind
from tests import rig

HOUR, DAY = 3600, 86400
END = 1_800_000_000 // DAY * DAY + 8 * DAY
# At least two for each slot of the tier that they end in. The minutes between them would be thinned away unseen.
AGES = [
    *range(8 * DAY, DAY, -3 * HOUR),
    *range(DAY, 6 * HOUR, -1800),
    *range(6 * HOUR, HOUR, -300),
    *range(HOUR, -1, -60),
]
PROJECT = Path(__file__).parents[2] / "examples/project"


async def run(sandbox, script):
    process = await sandbox.commands.start(Command(script))
    output = b"".join([chunk.data async for batch in process.output() for chunk in batch])
    assert process.record.ending["exit_code"] == 0, output
    return output.decode()


async def whole(data):
    yield data


def compressed_size(path):
    compressor, size = zstandard.ZstdCompressor(3, threads=-1).compressobj(), 0
    with path.open("rb") as file:
        for start, end in extents(file.fileno()):
            size += len(compressor.compress(os.pread(file.fileno(), end - start, start)))
    return size + len(compressor.flush())


async def live_a_week(folder, *, measure_copies=False):
    """Returns the ages of the snapshots that are left, their bytes, and their bytes as compressed, sparse copies."""
    home, now = Path(folder), 0
    (home / "images").symlink_to(rig.IMAGES)
    rig.authority()
    (home / "authority.pem").write_bytes(rig.IMAGES.with_name("authority.pem").read_bytes())
    settings = Settings(runtime=rig.RUNTIME, firecracker={"path": rig.FIRECRACKER})
    async with AsyncExitStack() as stack:
        fleet = await open_fleet(stack, home, settings, exposed=False)
        library = fleet.snapshots
        library.clock = lambda: now
        sandbox = (await fleet.create(Order())).sandbox
        stack.push_async_callback(fleet.delete, sandbox)
        for path in PROJECT.rglob("*.py"):
            await sandbox.files().write(f"/project/{path.relative_to(PROJECT)}", whole(path.read_bytes()))
        for age in AGES:
            now = END - age
            edit = f"printf '\\ndef edit_{age}():\\n    return {age}\\n' >> tally/__init__.py"
            await run(sandbox, f"cd /project; {edit}; python -m unittest discover -s tests")
            await sandbox.snapshot(kind=Kind.ROLLING)
            library.thin(sandbox.id, None)
            if age % (6 * HOUR) == 0:
                await fleet.tidy()
        kept, stored, copies = (
            [library.get(each.tenant, each.id) for each in library.ledger.listing(sandbox.id)],
            await library.size(),
            0,
        )
        # Every tenth stands for the nine after it.
        for snapshot in kept[::10] if measure_copies else ():
            await library.unpack_memory(snapshot, home)
            await library.unpack_disk(snapshot, home / "disk")
            copies += (
                sum(compressed_size(home / name) for name in ("memory", "state", "disk")) * len(kept) / len(kept[::10])
            )
        for snapshot in kept[::-12]:
            await sandbox.rollback(snapshot)
            assert (await run(sandbox, "tail -1 /project/tally/__init__.py")).split() == [
                "return",
                str(END - int(snapshot.created_at)),
            ]
        return [END - each.created_at for each in kept], stored, copies
