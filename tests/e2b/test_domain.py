"""With the operator's certificate, a client needs only the domain and the key."""

import socket
import subprocess
import sys

import trustme

from tests.e2b.relay import relay
from tests.rig import Home, Server

PROGRAM = """
import httpx
from e2b import Sandbox

network = {"allow_public_traffic": False, "mask_request_host": "inner:${PORT}"}
with Sandbox.create(network=network) as sandbox:
    sandbox.files.write("page", "hello")
    print(httpx.get(sandbox.download_url("page")).text)
    sandbox.commands.run("python3 -m http.server 8000 -b 127.0.0.1", background=True)
    sandbox.commands.run("until ss -ltn | grep -q 8000; do sleep 0.1; done")
    url = f"https://{sandbox.get_host(8000)}/page"
    print(httpx.get(url).status_code)
    print(httpx.get(url, headers={"E2B-Traffic-Access-Token": sandbox.traffic_access_token}).text)
"""


def test_the_api_the_agent_and_ports_are_reached_by_name(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("*.podbay.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "site.pem")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    config = f"""
        pool.size = 0
        tls = {{ domain = "podbay.test", listen = "127.0.0.1:{address[1]}", certificate = "{tmp_path}/site.pem" }}
    """
    with Server(config) as server, relay(lambda: socket.create_connection(address), as_proxy=True) as proxy:
        env = {"E2B_DOMAIN": "podbay.test", "E2B_API_KEY": server.token, "E2B_VOLUME_API_URL": server.url}
        env |= {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        ran = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
        assert ran.stdout.split() == ["hello", "403", "hello"], ran.stderr


def test_a_certificate_that_cannot_be_used_stops_the_server():
    with Home('tls = { domain = "podbay.test", listen = "127.0.0.1:0", certificate = "missing.pem" }') as home:
        assert b"cannot use the certificate missing.pem" in home.cli("serve").stderr
