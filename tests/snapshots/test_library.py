"""The store, against a model: plain byte strings."""

import asyncio
import random
import tempfile

import pytest

from podbay.machine.driver import Changes, Extent
from podbay.settings import Settings
from podbay.snapshots.chunks import Corrupt
from podbay.snapshots.formats import About
from podbay.snapshots.library import Library
from podbay.store.blobs import FolderBlobs
from podbay.store.database import Database
from podbay.store.snapshots import SnapshotLedger

PAGE, SIZE = 4096, 17 * 2**20
ABOUT = About(
    **dict.fromkeys(["template", "base", "runtime", "kit", "hardware", "roots"], "x"),
    template_digest="sha256:" + "0" * 64,
    vcpu=1,
    memory_mib=256,
    disk_mib=64,
    env={},
    counter_khz=1,
    hold=(1, 0),
    commands=[],
)
BASE = (random.Random(0).randbytes(40 * PAGE) + bytes(SIZE))[:SIZE]


@pytest.fixture
def library(tmp_path):
    (tmp_path / "machines/x").mkdir(parents=True)
    (tmp_path / "machines/x/memory").write_bytes(BASE)
    return Library(SnapshotLedger(Database(tmp_path / "db")), FolderBlobs(tmp_path / "packs"), tmp_path, Settings())


async def change(library, dice, after, memory):
    """Change pages, from a small stock so that dead chunks come back to life. Returns the snapshot and its bytes."""
    memory, extents = bytearray(memory), []
    with tempfile.TemporaryFile(buffering=0) as file:
        for first in sorted(dice.sample([0, 20, 45, 64, 96, 4090], 3)):
            offset, length = first * PAGE, dice.choice([1, 3, 16, 19]) * PAGE
            data = dice.choice(
                [BASE[offset : offset + length], bytes(length), random.Random(dice.randrange(3)).randbytes(length)]
            )
            extents.append(Extent(offset, length, file.tell()))
            memory[offset : offset + length] = data
            file.write(data)
        parts = (b"state", [Changes(extents, file)], Changes([], file))
        return await library.save("default", "sbx", "manual", None, ABOUT, parts, after), memory


async def restored(library, snapshot, folder):
    folder.mkdir(exist_ok=True)
    await library.unpack_memory(snapshot, folder)
    return (folder / "memory").read_bytes()


@pytest.mark.parametrize("seed", range(3))
async def test_collection_beside_captures_restores_and_deletions_loses_nothing(library, tmp_path, seed):
    async def work(number):
        dice, (head, memory) = random.Random(seed * 10 + number), (None, BASE)
        head, memory = await change(library, dice, head, memory)
        for _ in range(12):
            with library.borrow(head):
                if dice.random() < 0.7:
                    library.remove([head])
                assert await restored(library, head, tmp_path / str(number)) == memory
                head, memory = await change(library, dice, head, memory)
        return head, memory

    workers = asyncio.gather(*map(work, range(3)))
    while not workers.done():
        await library.collect()
    for head, memory in await workers:
        assert await restored(library, head, tmp_path / "last") == memory
    library.remove(library.ledger.listing())
    await library.collect()
    assert await library.size() == 0


async def test_the_same_bytes_are_stored_once(library):
    first, _ = await change(library, random.Random(1), None, BASE)
    stored = await library.size()
    second, _ = await change(library, random.Random(1), None, BASE)
    assert await library.size() == stored > 0
    assert second.size_bytes == first.size_bytes, "a size must not tell what others have stored"


@pytest.mark.parametrize("damage", ["flip", "remove"])
async def test_damage_is_named_and_storing_the_same_bytes_again_mends_it(library, tmp_path, damage):
    snapshot, memory = await change(library, random.Random(1), None, BASE)
    (pack,) = (tmp_path / "packs").iterdir()
    data = bytearray(pack.read_bytes())
    data[len(data) // 4] ^= 1
    pack.write_bytes(data) if damage == "flip" else pack.unlink()
    with pytest.raises(Corrupt, match="damaged"):
        await restored(library, snapshot, tmp_path / "out")
    await library.collect()
    await change(library, random.Random(1), None, BASE)
    assert await restored(library, snapshot, tmp_path / "out") == memory
