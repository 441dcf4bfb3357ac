"""`podbay serve` on the host of the tests' own internet."""

import json
from contextlib import contextmanager
from functools import cache

from podbay import Secret
from podbay.verify.processes import gateway_under
from tests.gateway.guest import Guest
from tests.gateway.namespaces import Namespace
from tests.gateway.world import OPENED_LOOPBACK, ORIGIN
from tests.rig import Home, Server, until


@cache
def _fetch_images():
    """Nothing can be downloaded from inside the tests' namespaces."""
    with Home("[pool]\nsize = 0") as home:
        prepared = home.cli("template", "prepare", "base")
        assert prepared.returncode == 0, prepared.stderr.decode()


class WorldServer(Server):
    """Its API is on the loopback of `world.host`, so use it from inside that namespace."""

    def __init__(self, world, more="", **variables):
        config = f"""
            pool.size = 0
            [gateway]
            nameservers = ["{ORIGIN}"]
            ca_files = [{json.dumps(str(world.ca_file))}]
            hosts = {{ "pinned.example.com" = "127.0.0.1" }}
            private_networks = ["{OPENED_LOOPBACK}/32"]
            rule_sets = {{ docs = ["GET docs.example.com"] }}
            {more}
        """
        super().__init__(config)
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")} | variables
        self._world = world

    def __enter__(self):
        with self._world.outside.entered():
            _fetch_images()
        with self._world.host.entered():
            return super().__enter__()

    def __exit__(self, *error):
        log = self.log
        super().__exit__(*error)
        assert any(error) or "podbay gateway:" not in log, log

    @contextmanager
    def guest(self, **rules):
        with self.create(**rules) as sandbox:
            yield Guest(sandbox)

    def secret(self, name, value, *hosts, **options):
        return Secret.set(name, value, hosts=hosts, url=self.url, token=self.token, **options)

    def network_of(self, guest):
        """The namespace of its jail, which holds the tap."""
        return Namespace(f"/proc/{self.vmm_pid(guest.id)}/ns/net")

    @property
    def gateway(self):
        return until(lambda: gateway_under(self.pid))
