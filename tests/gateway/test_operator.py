"""The operator's settings and proxy, which no caller and no guest can change."""

import pytest

from podbay import settings
from podbay.errors import InvalidRequest
from podbay.gateway.trust import upstream_roots
from tests.gateway.world import BANNER_PORT, ORIGIN, PROXY_PORT, TLS_PROXY_PORT
from tests.rig import Home

API = "https://api.example.com"


@pytest.mark.parametrize(
    "proxy",
    [f"http://me:p%40ss@{ORIGIN}:{PROXY_PORT}", f"https://me:p%40ss@proxy.example.com:{TLS_PROXY_PORT}"],
    ids=["http", "https"],
)
def test_the_operators_proxy_is_used_and_a_guest_cannot_pick_one(start, world, proxy):
    host = start(HTTP_PROXY=proxy, https_proxy=proxy, NO_PROXY="localhost, .second.example.com")
    with host.guest(allow=["*.example.com", f"tcp://db.example.com:{BANNER_PORT}"]) as box:
        urls = (API, "https://missing.example.com", "http://api.example.com/a", "https://second.example.com")
        assert box.curl(*urls, "https://pinned.example.com").stdout == "okokproxiedokok"
        assert box.banner("db.example.com") == "hello\n"
        own_choice = ("-x", f"{ORIGIN}:{PROXY_PORT}", "http://api.example.com")
        assert box.statuses("https://loopback.example.com", own_choice) == ["403 closed_address", "403 no_rule"]
        assert "proxy" not in box.shell("env").lower()
    assert [head.split()[1] for head in world.log.proxied] == [
        *("api.example.com:443", "missing.example.com:443", "http://api.example.com/a"),
        f"db.example.com:{BANNER_PORT}",
    ]
    assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in world.log.proxied)
    assert [seen.all("proxy-authorization") for seen in world.log.requests] == [[]] * 4


def test_a_caller_needs_a_token_and_cannot_configure_the_gateway(host, box):
    path = f"/v1/sandboxes/{box.id}/network"
    for each in (path, "/v1/secrets/token", "/v1/rule-sets/docs"):
        assert host.http.put(each, json={}, headers={"Authorization": "Bearer wrong"}).status_code == 401
    for field in ("hosts", "private_networks", "https_proxy", "ca_files"):
        assert host.http.put(path, json={field: []}).status_code == 422
    assert host.http.put("/v1/rule-sets/docs", json={"rules": ["example.org"]}).status_code == 409


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('hosts = { "a.example" = "b.example" }', "gateway.hosts: 'a.example' = 'b.example' is not a name and an"),
        ('hosts = { "a.example" = "127.0.0.1:8443" }', "ports and wildcards belong in rules"),
        ('hosts = { "a.example" = "fe80::1%eth0" }', "gateway.hosts"),
        ('hosts = ["a.example"]', "gateway.hosts: Input should be a valid dictionary"),
        ('private_networks = ["10.0.0.1/8"]', "gateway.private_networks: 10.0.0.1/8 has host bits set"),
        ('private_network = ["10.0.0.0/8"]', "the nearest is 'gateway.private_networks'"),
        ('rule_sets = { docs = ["https://a.example"] }', "gateway.rule_sets.docs: .* leave out 'https://'"),
        ('nameservers = ["dns.example"]', "gateway.nameservers: 'dns.example' is not ADDRESS"),
        ('ca_files = ["missing.pem"]', "gateway.ca_files: no PEM certificate can be read from .*missing.pem"),
        ('ca_files = ["damaged.pem"]', "gateway.ca_files: no PEM certificate can be read from .*damaged.pem"),
        ("limits = { connections = 0 }", "gateway.limits: connections must be a number above 0"),
        ("limits = { conections = 1 }", "gateway.limits: unknown limit 'conections'; the nearest is 'connections'"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, line, complaint):
    (tmp_path / "config.toml").write_text(f"[gateway]\n{line}")
    (tmp_path / "damaged.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    with pytest.raises(InvalidRequest, match=complaint):
        upstream_roots(settings.load(tmp_path, {}).gateway.for_gateway(tmp_path))


def test_a_proxy_that_cannot_be_used_stops_the_start_without_showing_its_password(world):
    with Home(https_proxy="socks5://me:hidden@proxy.example.com") as home:
        result = home.cli("serve")
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)
    assert b"bad HTTPS_PROXY in the server's environment" in result.stderr and b"hidden" not in result.stderr
