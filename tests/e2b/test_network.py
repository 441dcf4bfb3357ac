"""Lists, transforms and secrets, against the tests' own internet."""

import json
import socket

import pytest
from e2b import ALL_TRAFFIC, Sandbox, SandboxException, Secret

from tests.e2b.relay import relay
from tests.gateway.server import WorldServer
from tests.gateway.world import SECOND, small_world

VALUE = "tok-91c4e07b5d"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with small_world(tmp_path_factory.mktemp("world")) as world, WorldServer(world) as server:
        server.world = world
        yield server


@pytest.fixture
def variables(host):
    """The client's own threads stay outside the namespace, so it reaches the server through a relay."""
    host.world.reset()
    with host.world.host.entered():
        found = json.loads(host.cli("env", "--json").stdout)

    def dial():
        with host.world.host.entered():
            return socket.create_connection(("127.0.0.1", int(host.url.rpartition(":")[2])))

    with relay(dial) as url:
        yield {name: value.replace(host.url, url) for name, value in found.items()}


def status(sandbox, url, *options):
    return sandbox.commands.run(
        f"curl -s -m 20 -o /dev/null -w '%{{http_code}}' {' '.join(options)} {url} || true"
    ).stdout


def test_the_internet_is_open_by_default_and_private_addresses_are_not(sandbox):
    assert status(sandbox, "http://api.example.com") == "200"
    assert status(sandbox, "http://loopback.example.com") == "403"
    sandbox.update_network({"deny_out": [SECOND]})
    assert [status(sandbox, f"http://{name}.example.com") for name in ("api", "second")] == ["200", "403"]
    sandbox.update_network({"deny_out": [ALL_TRAFFIC], "allow_out": ["second.example.com"]})
    assert [status(sandbox, f"http://{name}.example.com") for name in ("api", "second")] == ["000", "200"]


def test_a_transform_sets_headers_over_tls_and_its_secret_stays_outside(host):
    secret = Secret.create("token", VALUE)
    rules = {
        "api.example.com": [{"transform": {"headers": {"Authorization": f"Bearer {Secret.fill('token')}"}}}],
        "*.example.com": [{"transform": {"headers": {"Authorization": "literal-7f3a"}}}],
    }
    with Sandbox.create(network={"rules": rules}) as sandbox:

        def sent(url):
            assert status(sandbox, url, "-H 'authorization: own'") == "200"
            return host.world.log.requests[-1].all("authorization")

        assert sent("https://api.example.com") == [f"Bearer {VALUE}"]
        assert sent("https://other.example.com") == ["literal-7f3a"]
        assert sent("http://api.example.com") == ["own"]
        reflected = sandbox.commands.run("curl -si https://api.example.com/reflect/plain").stdout
        assert "*" * len(VALUE) in reflected and VALUE not in reflected
        assert VALUE not in repr([sandbox.get_info(), Secret.get_info("token"), Secret.list().next_items()])
        stored = b"".join(path.read_bytes() for path in host.path.glob("podbay.db*"))
        assert VALUE.encode() not in stored and b"literal-7f3a" not in stored

        assert Secret.update(secret.secret_id, "rotated-value").version == 2
        sandbox.pause()
        sandbox.connect()
        assert sent("https://api.example.com") == ["Bearer rotated-value"]
        assert Secret.destroy("token")
        assert sent("https://api.example.com") == ["own"]
        sandbox.update_network({"deny_out": [ALL_TRAFFIC], "rules": {"*.example.com": rules["*.example.com"]}})
        assert status(sandbox, "https://other.example.com") == "000"


@pytest.mark.parametrize("headers", [{"Host": "x"}, {"A": "x\r\nB: y"}, {"A": "${e2b.secrets.missing}"}])
def test_a_transform_that_cannot_be_kept_is_refused(headers):
    with pytest.raises(SandboxException, match="400"):
        Sandbox.create(network={"rules": {"api.example.com": [{"transform": {"headers": headers}}]}})
