import hypothesis
import pytest

from podbay import prerequisites
from tests.rig import Home, Server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_sessionstart():
    prerequisites.ensure()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a folder share servers, so they go to one worker, in order."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def server():
    with Server("[pool]\nsize = 2") as running:
        yield running


@pytest.fixture
def box(server):
    """A new sandbox."""
    with server.create() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def shared(server):
    """A sandbox for tests that leave it fit for the next."""
    with server.create() as sandbox:
        yield sandbox


@pytest.fixture
def home(server):
    """A state folder with no server yet. The session's server has prepared the images that it shares."""
    with Home("[pool]\nsize = 0") as folder:
        yield folder
