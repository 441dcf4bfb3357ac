import pytest

from podbay.machine.driver import Shape
from podbay.machine.vm import Vm
from podbay.settings import Settings
from podbay.templates.catalog import Catalog
from tests.rig import IMAGES, RUNTIME


@pytest.fixture
async def origin():
    catalog = Catalog(IMAGES, Settings(runtime=RUNTIME), exposed=False)
    yield await catalog.origin("base", Shape())
    await catalog.close()


@pytest.fixture
async def vm(origin, tmp_path):
    restored = await Vm.restore(origin.driver, tmp_path, origin.blueprint, origin.saved)
    yield restored
    await restored.destroy()
