import json
import os

import pytest

from podbay.verify.origins import Web, serving
from tests.gateway.world import World
from tests.rig import Server

_PAGE = b"""<!doctype html><link rel=icon href=data:,><title>Waiting</title><img src="https://ads.example.com/pixel">
<button onclick="document.title = 'Number ' + Math.random(); document.body.style.background = 'red'">Draw</button>"""


class Site(Web):
    def page_button(self, _):
        self._send(_PAGE, Content_Type="text/html")


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    """An HTTPS origin on loopback, which sandboxes know as `site`."""
    world = World(tmp_path_factory.mktemp("site"))
    with serving(Site, ("127.0.0.1", 0), world, world.context()) as origin:
        world.site = f"site.example.com:{origin.server_address[1]}"
        yield world


@pytest.fixture(scope="package")
def server(world):
    config = f"""
        pool.size = 0
        gateway.hosts = {{ "site.example.com" = "127.0.0.1" }}
        gateway.ca_files = [{json.dumps(str(world.ca_file))}]
    """
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "site.example.com"]))
    with Server(config, no_proxy=direct) as running:
        yield running


@pytest.fixture(scope="module")
def template(server, request):
    """The one that the module names, prepared outside any test's time."""
    done = server.cli("template", "prepare", request.module.TEMPLATE)
    assert done.returncode == 0, done.stderr.decode()
    return request.module.TEMPLATE
