import asyncio

import pytest

from podbay.machine import builds


async def test_two_at_once_build_once(tmp_path):
    runs = []

    async def build(folder):
        runs.append(folder)
        await asyncio.sleep(0.1)
        (folder / "file").write_text("whole")

    found = await asyncio.gather(*(builds.once(tmp_path / "thing", build) for _ in range(3)))
    assert len(runs) == 1
    assert [(each / "file").read_text() for each in found] == ["whole"] * 3


async def test_a_failed_build_leaves_nothing_and_a_killed_ones_remains_are_cleared(tmp_path):
    (tmp_path / ".thing.partial-killed").mkdir()

    async def build(folder):
        (folder / "file").touch()
        raise OSError

    with pytest.raises(OSError):
        await builds.once(tmp_path / "thing", build)
    assert [path.name for path in tmp_path.iterdir()] == [".thing.lock"]


async def test_an_update_moves_the_pointer_and_keeps_the_old_release(tmp_path):
    names = iter(["old", "new"])

    async def build(folder):
        return next(names)

    found = [await builds.release(tmp_path / "current", build, update=update) for update in (False, False, True)]
    assert [each.name for each in found] == ["old", "old", "new"]
    assert found[0].exists()
