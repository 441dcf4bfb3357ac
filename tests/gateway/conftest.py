from contextlib import ExitStack

import pytest

from tests.gateway.guest import Guest
from tests.gateway.server import WorldServer
from tests.gateway.world import small_world


@pytest.fixture(scope="package")
def whole_world(tmp_path_factory):
    with small_world(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(whole_world):
    """The test runs on the server's host, with a new log of what the origins receive."""
    whole_world.reset()
    with whole_world.host.entered():
        yield whole_world


@pytest.fixture(scope="package")
def running(whole_world):
    """A server and two sandboxes that tests share, since an emulator is slow at whatever it runs first."""
    with WorldServer(whole_world) as server:
        with whole_world.host.entered():
            guests = Guest(server.create()), Guest(server.create())
        yield server, *guests


@pytest.fixture
def host(running, world):
    return running[0]


@pytest.fixture
def box(running, world):
    running[1].reset()
    return running[1]


@pytest.fixture
def neighbour(running, world):
    running[2].reset()
    return running[2]


@pytest.fixture
def fresh(host):
    """A sandbox for a test that spoils it, or needs one with no past."""
    with host.guest() as guest:
        yield guest


@pytest.fixture
def start(world):
    """Starts a server of the test's own, given more settings and variables."""
    with ExitStack() as stack:
        yield lambda *more, **variables: stack.enter_context(WorldServer(world, *more, **variables))
