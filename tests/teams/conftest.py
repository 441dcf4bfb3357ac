import httpx
import pytest

from podbay import Sandbox
from tests.rig import PATIENCE, Server


class Member:
    """Someone with a key."""

    def __init__(self, server, tenant, **wishes):
        made = server.http.post("/v1/keys", json={"tenant": tenant, **wishes}).raise_for_status().json()
        self.key, self.token, self.url = made["id"], made["token"], server.url
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=server.url, headers=headers, timeout=10 * PATIENCE, trust_env=False)

    def create(self, *arguments, **options):
        return Sandbox.create(*arguments, url=self.url, token=self.token, **options)

    def connect(self, reference):
        return Sandbox.connect(reference, url=self.url, token=self.token)


@pytest.fixture(scope="package")
def team():
    with Server("[pool]\nsize = 0") as running:
        yield running
