import httpx
import pytest

from tests.rig import PATIENCE, until
from tests.workloads.containers import IMPORT, said

TEMPLATE = "docker"

pytestmark = pytest.mark.timeout(15 * PATIENCE)


@pytest.fixture(scope="module")
def box(server, template, world):
    """Its container `web` serves what a build fetched."""
    with server.create(template, allow=[f"GET {world.site}/allowed"], snapshots="off") as sandbox:
        sandbox.files.write(
            "/build/Dockerfile", f"FROM tools\nRUN curl -fsS https://{world.site}/allowed/build >/got\n"
        )
        said(sandbox, f"{IMPORT}docker build -t built /build")
        said(sandbox, "docker run -d --name web -p 8080:80 built httpd -f", user="user")
        yield sandbox


def fetch(server, box):
    return httpx.get(f"{server.url}/got", headers=box.ports.get(8080).headers, timeout=PATIENCE, trust_env=False).text


def test_a_build_trusts_the_gateway_and_its_container_serves_on_a_published_port(server, box):
    until(lambda: fetch(server, box) == "ok")
    assert said(box, "ls /var/lib/docker/overlay2/*/diff/got; ls /sys/class/net/docker0/brif").count("\n") == 2
    assert "podbay" not in said(box, "cat /var/lib/docker/image/*/imagedb/content/*/*; find /var/lib/docker/*/*/diff")


def test_a_container_meets_the_sandboxs_policy(box, world):
    urls = f"https://{world.site}/allowed/run https://{world.site}/closed https://other.example.com"
    result = box.run(f"docker exec web curl -s -w '\\n=%{{http_code}}\\n' {urls}", timeout=4 * PATIENCE)
    assert [line for line in result.stdout.splitlines() if line.startswith("=")] == ["=200", "=403", "=000"]
    assert [each for each in world.log.targets if each != "/button"] == ["/allowed/build", "/allowed/run"]
    assert {each.host for each in box.audit(allowed=False)} == {"site.example.com", "other.example.com"}


def test_a_container_is_in_the_cgroup_that_snapshots_freeze_and_lives_on_in_a_fork(server, box):
    container, agent = said(box, "cat /proc/$(pgrep -x httpd)/cgroup /proc/1/cgroup").split()
    assert (container.rpartition("/")[0], agent) == ("0::/docker", "0::/..")
    with box.fork()[0] as fork:
        until(lambda: fetch(server, fork) == "ok")


def test_a_container_counts_as_work_and_the_daemon_alone_does_not(server, template, box):
    said(box, "docker exec -d web sh -c 'while :; do sleep 0.3; done'")
    saved, soon = box.snapshot(), {"idle_timeout": PATIENCE / 20, "snapshots": "off"}
    with server.create(saved, **soon) as working, server.create(template, **soon) as idle:
        for _ in range(2):
            idle.wake()
            until(lambda: idle.info().state == "suspended")
        assert working.info().state == "running"
