"""Real servers for tests and benchmarks, each with a state folder of its own."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import platformdirs

from podbay import Sandbox, gateway
from podbay.client import local
from podbay.gateway import Authority, guest_roots
from podbay.settings import Settings
from podbay.templates.catalog import Catalog

# Everything in it is named by content, so any number of checkouts and runs can share it.
IMAGES = Path(os.environ.get("PODBAY_TEST_IMAGES") or platformdirs.user_cache_path("podbay-tests") / "images")
RUNTIME = os.environ.get("PODBAY_TEST_RUNTIME", "auto")
FIRECRACKER = os.environ.get("PODBAY_TEST_FIRECRACKER", "")
PATIENCE = float(os.environ.get("PODBAY_TEST_PATIENCE", 60))


def until(condition, seconds=PATIENCE):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.02)
    return value


def require_programs(**packages):
    """Install Debian packages, each given under the name of a program in it."""
    if lacking := [package for program, package in packages.items() if not shutil.which(program)]:
        # apt's own lock makes a second caller fail, not wait.
        apt = [
            *["sudo"] * bool(os.geteuid()),
            "flock",
            "/run/lock/podbay-tests-apt",
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "-qq",
        ]
        subprocess.run([*apt, "update"], check=False)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", *lacking], check=True)


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def processes_using(folder):
    """The jails and VMMs that were given files under a folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(folder) in (process / "cmdline").read_bytes() + (process / "mountinfo").read_bytes():
                found.append(int(process.name))
    return found


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def authority(images=IMAGES):
    """Saved machines trust one authority, so the state folders that share them share that too."""
    return Authority.load_or_create(images.with_name("authority.pem"))


@contextmanager
def borrowed_images():
    """A folder of links to the shared images, for a server that prunes: it removes no link."""
    images = Path(tempfile.mkdtemp(prefix="borrowed-", dir=IMAGES.parent))
    try:
        images.chmod(0o755)
        for entry in IMAGES.glob("*/[!.]*"):
            (images / entry.parent.name).mkdir(exist_ok=True)
            (images / entry.relative_to(IMAGES)).symlink_to(entry)
        yield images
    finally:
        shutil.rmtree(images)


def catalog():
    """The templates that a server with default settings has, for driving VMs without one."""
    return Catalog(
        IMAGES,
        Settings(runtime=RUNTIME, firecracker={"path": FIRECRACKER}),
        False,
        guest_roots(gateway.Settings(), authority()),
    )


class Home:
    """A state folder, and the environment in which the CLI and the SDK use it."""

    def __init__(self, config="", images=IMAGES, **variables):
        self.path = Path(tempfile.mkdtemp(prefix="podbay-test-", dir=os.environ.get("PODBAY_TEST_HOMES")))
        if images:
            images.mkdir(parents=True, exist_ok=True)
            (self.path / "images").symlink_to(images)
            authority(images)
            shutil.copy(images.with_name("authority.pem"), self.path)
        (self.path / "config.toml").write_text(config)
        (self.path / "port").write_text("0")
        self.command = [sys.executable, "-m", "podbay"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PODBAY_", "E2B_"))}
        self.env |= {"PODBAY_HOME": str(self.path), "PODBAY_RUNTIME": RUNTIME}
        self.env |= {"PODBAY_FIRECRACKER_PATH": FIRECRACKER, **variables}

    def cli(self, *words, input=b"", **options):
        return subprocess.run(
            [*self.command, *map(str, words)], input=input, capture_output=True, env=self.env, **options
        )

    def spawn(self, *words, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        return subprocess.Popen([*self.command, *map(str, words)], env=self.env, **options)

    def vmm_pid(self, sandbox_id):
        return int((self.path / "sandboxes" / sandbox_id / "pids").read_text().splitlines()[-1].split()[0])

    def kill_server(self):
        if server := local.find(str(self.path)):
            handle = os.pidfd_open(server.pid)
            signal.pidfd_send_signal(handle, signal.SIGKILL)
            select.select([handle], [], [])
            os.close(handle)

    def kill_vms(self):
        """End the VMs of this folder, which outlive their server."""
        for record in self.path.glob("**/pids"):
            for pid, started in re.findall(r"^(\d+) (\d+) ", record.read_text(), re.MULTILINE):
                with suppress(FileNotFoundError, ProcessLookupError):
                    if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19] == started:
                        os.kill(int(pid), signal.SIGKILL)
                        until(lambda pid=pid: not is_alive(pid))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_server()
        self.kill_vms()
        shutil.rmtree(self.path, ignore_errors=True)


class Server(Home):
    """`podbay serve`, on a port of its own that it keeps across restarts."""

    def __enter__(self):
        try:
            self.start()
            prepared = self.cli("template", "prepare", "base")
            assert prepared.returncode == 0, prepared.stderr.decode()
        except BaseException:
            self.__exit__()
            raise
        return self

    def start(self):
        with (self.path / "server.log").open("a") as log:
            self.process = self.spawn("serve", stdout=log, stderr=log)
        until(lambda: local.find(str(self.path)) or self.process.poll() is not None, 600)
        assert self.process.poll() is None, self.log
        self.url, self.token, self.pid = local.find(str(self.path))
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=10 * PATIENCE, trust_env=False
        )

    def kill_server(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill_server()
        self.start()

    def create(self, *arguments, **options):
        return Sandbox.create(*arguments, url=self.url, token=self.token, **options)

    def connect(self, reference):
        return Sandbox.connect(reference, url=self.url, token=self.token)

    def sandboxes(self, **filters):
        return Sandbox.list(url=self.url, token=self.token, **filters)

    def status(self):
        return self.http.get("/v1/status").json()

    @property
    def log(self):
        return (self.path / "server.log").read_text()

    def __exit__(self, *error):
        log = self.log
        super().__exit__()
        failures = log[max(0, log.find("Traceback") - 300) :][:6000].replace("\\n", "\n")
        assert any(error) or "Traceback" not in log, failures
