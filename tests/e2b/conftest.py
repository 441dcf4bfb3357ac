import json

import pytest
from e2b import Sandbox

from tests.rig import Server


@pytest.fixture(scope="package")
def server():
    """Not the session's, since these tests restart it and stock its pool with another template."""
    with Server("[pool]\nsize = 1") as running:
        yield running


@pytest.fixture(scope="package")
def prepared(server):
    done = server.cli("template", "prepare", "code-interpreter-v1")
    assert done.returncode == 0, done.stderr.decode()


@pytest.fixture(scope="package")
def variables(server):
    return json.loads(server.cli("env", "--json").stdout)


@pytest.fixture(autouse=True)
def pointed_at_the_server(variables, monkeypatch):
    """Without all of these, a client would fall back on E2B's own service."""
    assert {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN", "E2B_API_KEY"} <= variables.keys()
    monkeypatch.delenv("E2B_DEBUG", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def sandbox(pointed_at_the_server):
    with Sandbox.create() as made:
        yield made
