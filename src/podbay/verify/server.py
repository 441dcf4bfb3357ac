"""A private server, with the installation's code, runtime, jail, images and authority, in a folder of its own."""

from __future__ import annotations

import asyncio
import fcntl
import http.client
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podbay import home as state
from podbay.client import local
from podbay.errors import ServiceUnavailable
from podbay.verify import canaries, janitor, processes
from podbay.verify.answers import Answer
from podbay.verify.installation import Installation
from podbay.verify.probe import PATIENCE
from podbay.verify.waiting import until

PORT = 7700
# Low enough to be reached in a moment, at little cost to the host.
LIMITS = {"connections": 32, "requests": 16, "connections_per_second": 50, "queries_per_second": 100}
LIMITS |= {"head_seconds": 20, "dial_seconds": 20, "idle_seconds": 30}
OUTPUT_MIB = 2
VARIABLE = "VERIFY_CANARY"
"""In the server's environment, as an operator's cloud credentials might be."""

_PREFIX = "verify-"


@dataclass(frozen=True)
class Server:
    folder: Path
    url: str
    token: str
    pid: int

    def ask(
        self, method: str, path: str, token: str = "", headers: Mapping[str, str] | None = None, body: object = None
    ) -> Answer:
        """A request with only the credentials that are given. A body that is not text is sent as JSON."""
        fields = {"Authorization": f"Bearer {token}"} if token else {}
        if not isinstance(body, str | None):
            body, fields["Content-Type"] = json.dumps(body), "application/json"
        with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, fields | dict(headers or {}))
            return Answer.read(connection.getresponse())

    def get(self, path: str) -> Any:
        return json.loads(self.ask("GET", path, self.token).body)

    def folder_of(self, sandbox_id: str) -> Path:
        return self.folder / "sandboxes" / sandbox_id

    def vmm(self, sandbox_id: str) -> int:
        return int((self.folder_of(sandbox_id) / "pids").read_text().splitlines()[-1].split()[0])

    @property
    def gateway(self) -> Path:
        return until("the gateway runs", lambda: processes.gateway_under(self.pid))


@contextmanager
def running(installation: Installation) -> Iterator[Server]:
    _clear_abandoned(installation.home)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=installation.home))
        stack.callback(lambda: asyncio.run(janitor.clear(folder)))
        lock = stack.enter_context(_locked(folder))
        _furnish(folder, installation)
        # No setting or proxy of the operator's reaches it but those that were chosen for it.
        kept = {k: v for k, v in os.environ.items() if not (k.startswith("PODBAY_") or k.lower().endswith("_proxy"))}
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", janitor.__name__, str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=kept | {"PODBAY_HOME": str(folder), VARIABLE: "1"},
            pass_fds=[lock],
            start_new_session=True,
        )
        stack.callback(keeper.communicate)
        pid = int((keeper.stdout and keeper.stdout.readline()) or 0)
        until("the private server starts", lambda: local.find(str(folder)) or not processes.is_alive(pid))
        if not (found := local.find(str(folder))):
            said = Path(state.log_file(str(folder))).read_text(errors="replace").strip()[-2000:]
            raise ServiceUnavailable(f"the private server did not start: {said or 'it gave no reason'}")
        yield Server(folder, *found)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock
    finally:
        os.close(lock)


def _clear_abandoned(home: Path) -> None:
    """A power cut ends the janitor too. A folder is locked before anything is put in it."""
    for marker in home.glob(f"{_PREFIX}*/config.toml"):
        with suppress(OSError), _locked(marker.parent):
            asyncio.run(janitor.clear(marker.parent))


def _furnish(folder: Path, installation: Installation) -> None:
    (folder / "config.toml").write_text(_configuration(folder, installation))
    (folder / "authority.pem").symlink_to(installation.home / "authority.pem")
    # The canaries' certificates come from the same authority, so guests need no other bundle and no new boot.
    (folder / "canaries.pem").write_text(installation.authority.certificate)
    # A link for each image, so that whatever this server builds or prunes is only its own.
    for kind in (installation.home / "images").resolve().iterdir():
        if kind.is_dir():
            (folder / "images" / kind.name).mkdir(parents=True)
            for image in kind.glob("[!.]*"):
                (folder / "images" / kind.name / image.name).symlink_to(image)


def _configuration(folder: Path, installation: Installation) -> str:
    """Settings are taken by name: one that leads to the operator's own ports or data must not come along."""
    own, rules = installation.settings, installation.rules
    values = own.model_dump(include={"runtime", "debian_mirror", "firecracker", "jail"}, exclude_none=True)
    values |= {"listen": f"127.0.0.1:{PORT}", "pool": {"size": min(own.pool.size, 1)}}
    values["limits"] = own.limits.model_dump(include={"memory_reserve_mib", "disk_reserve_mib"})
    values["limits"]["output_mib"] = OUTPUT_MIB
    values["gateway"] = {
        "hosts": canaries.PINS,
        "private_networks": [*rules.private_networks, f"{canaries.OPENED}/32"],
        "nameservers": [canaries.ORIGIN],
        "ca_files": [*rules.ca_files, str(folder / "canaries.pem")],
        "limits": LIMITS,
    }
    return "".join(f"{key} = {_toml(value)}\n" for key, value in values.items())


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
