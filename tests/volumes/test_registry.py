"""The server's volumes as a whole, with no server."""

import asyncio
import shutil
from contextlib import asynccontextmanager, closing

import pytest

from podbay.errors import OperationFailed
from podbay.store.database import Database
from podbay.store.volumes import VolumeLedger
from podbay.volumes.files import Files
from podbay.volumes.paths import Owner
from podbay.volumes.registry import Volumes


@asynccontextmanager
async def opened(home, folder="volumes"):
    with closing(Database(home / "podbay.db")) as database:
        volumes = Volumes(home / folder, VolumeLedger(database), 0, lambda tenant, **totals: None)
        await volumes.recover()
        try:
            yield volumes
        finally:
            await volumes.close()


async def pieces(*each):
    for piece in each:
        yield await piece() if callable(piece) else piece


async def test_a_copy_made_in_the_middle_of_an_upload_is_whole_and_has_none_of_that(tmp_path):
    async with opened(tmp_path) as volumes:
        await volumes.create("a", "data", 5)
        await volumes.create("b", "never-used")
        with volumes.use("a", "data") as volume:
            files = Files(volume, Owner())
            await files.write("file", pieces(b"old"))
            await files.write("file", pieces(bytes(99_999), lambda: volumes.copy_to(tmp_path / "copy")))
        assert volumes.usage("a") == (1, 5, 102_400 + 1024)
    async with opened(tmp_path, "copy") as volumes:
        with volumes.use("a", "data") as volume, volumes.use("b", "never-used") as other:
            await Files(other, Owner()).make_folder("/")
            assert b"".join([piece async for piece in Files(volume, Owner()).read("file")]) == b"old"
            assert volumes.usage("a").used_bytes == 4096 + 1024


async def test_an_unfinished_deletion_is_finished_and_a_lost_or_damaged_volume_says_so(tmp_path):
    async with opened(tmp_path) as volumes:
        lost, damaged = await asyncio.gather(*(volumes.create("a", name) for name in ("lost", "damaged")))
    shutil.move(volumes.folder / lost.id, volumes.folder / "vol_deleted")
    (volumes.folder / damaged.id / "index.db").write_text("not a database" * 99)
    async with opened(tmp_path) as volumes:
        assert not (volumes.folder / "vol_deleted").exists()
        for record in (lost, damaged):
            with volumes.use("a", record.id) as volume, pytest.raises(OperationFailed, match=record.name):
                await Files(volume, Owner()).list("/")
            await volumes.delete(record)
        assert not any(volumes.folder.iterdir())
