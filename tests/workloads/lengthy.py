"""What takes minutes without KVM, or the machine's own network. `make test-workloads` runs it."""

import json

import pytest
from playwright.sync_api import sync_playwright

from podbay import Volume
from tests.rig import PATIENCE, until
from tests.workloads.containers import IMPORT, said

pytestmark = pytest.mark.timeout(40 * PATIENCE)

_COMPOSE = {
    "services": {
        "web": {"image": "tools", "command": "httpd -f -h /data", "volumes": ["/v:/data"], "restart": "always"},
        "client": {
            "image": "tools",
            "command": "curl -sS --retry 9 --retry-all-errors http://web/greeting",
            "depends_on": ["web"],
        },
    }
}


def test_docker_installed_in_base_works_and_trusts_the_gateway_as_the_docs_say(server, world):
    with server.create(network="public", snapshots="off") as box:
        said(box, "apt-get update --error-on=any; apt-get install -y --no-install-recommends docker.io docker-cli")
        box.set_network(allow=[world.site])
        said(box, f"until docker info; do service docker start || :; sleep 5; done; {IMPORT}")
        assert said(box, "docker info -f '{{.Driver}}'") == "overlay2\n"
        fetch = f"tools curl -sS https://{world.site}/"
        assert "certificate" in box.run(f"docker run --rm {fetch}").stderr
        trust = "-v /etc/ssl/certs/ca-certificates.crt:/ca.crt:ro -e SSL_CERT_FILE=/ca.crt"
        assert said(box, f"docker run --rm {trust} {fetch}") == "ok"
        box.files.write("/build/Dockerfile", f"FROM tools\nCOPY ca.crt /\nARG SSL_CERT_FILE=/ca.crt\nRUN {fetch[6:]}\n")
        said(box, "cp /etc/ssl/certs/ca-certificates.crt /build/ca.crt; docker build /build")


def test_compose_with_a_volume_and_its_containers_after_a_boot(server):
    volume = Volume.create("composed", url=server.url, token=server.token)
    volume.files.write("greeting", "hello")
    with server.create("docker", volumes={"/v": volume}, snapshots="off") as box:
        box.files.write("/app/compose.yaml", json.dumps(_COMPOSE))
        assert said(box, f"({IMPORT}) >&2; cd /app; docker compose run --rm -T client") == "hello"
        box.stop()
        ask = "docker exec app-web-1 curl -sS localhost/greeting"
        until(lambda: box.run(ask).stdout == "hello", 5 * PATIENCE)


def test_the_browser_is_back_after_a_boot_and_is_reached_by_headers(server):
    with server.create("browser") as box, sync_playwright() as playwright:
        box.stop()
        until(lambda: not box.run("curl -f localhost:9222/json/version").exit_code, 5 * PATIENCE)
        browser = playwright.chromium.connect_over_cdp(server.url, headers=box.ports.get(9222).headers, timeout=0)
        assert browser.contexts[0].pages[0].evaluate("6 * 7") == 42
