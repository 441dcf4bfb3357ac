from contextlib import AsyncExitStack

import pytest

from tests.gateway.rig import running
from tests.gateway.world import small_world


@pytest.fixture(scope="session")
def whole_world(tmp_path_factory):
    with small_world(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(whole_world):
    whole_world.reset()
    with whole_world.host.entered():
        yield whole_world


@pytest.fixture
async def start(world, tmp_path, capfd):
    """Starts a gateway with the given changes to its settings. One that logs a defect fails the test."""
    async with AsyncExitStack() as stack:
        yield lambda **changes: stack.enter_async_context(running(world.settings(**changes), tmp_path))
    errors = capfd.readouterr().err
    assert "podbay gateway:" not in errors, errors


@pytest.fixture
async def rig(start):
    return await start()


@pytest.fixture
async def box(rig):
    return rig.box()
