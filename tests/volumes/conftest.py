import itertools

import pytest

from podbay import Volume

_numbers = itertools.count()


@pytest.fixture(scope="package")
def make_volume(server):
    def make(on=server, **options):
        return Volume.create(f"test-{next(_numbers)}", url=on.url, token=on.token, **options)

    return make


@pytest.fixture
def volume(make_volume):
    return make_volume()


@pytest.fixture(scope="package")
def pair(server, make_volume):
    """A volume, and two sandboxes that have it at /v. Each test keeps to a folder of its own."""
    volume = make_volume()
    with (
        server.create(volumes={"/v": volume, "/ro": f"{volume.name}:ro"}) as one,
        server.create(volumes={"/v": volume.name}) as other,
    ):
        yield volume, one, other
