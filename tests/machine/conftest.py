import pytest

from podbay.machine.driver import Shape
from podbay.machine.vm import Vm
from tests import rig


@pytest.fixture
async def origin():
    catalog = rig.catalog()
    yield await catalog.origin("base", Shape())
    await catalog.close()


@pytest.fixture
async def vm(origin, tmp_path):
    restored = await Vm.restore(origin.driver, tmp_path, origin.blueprint, origin.saved)
    yield restored
    await restored.destroy()
