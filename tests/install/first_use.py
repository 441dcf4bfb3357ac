"""First use, from nothing, of Podbay installed outside the checkout. These take minutes: `make test-install`."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.ordinary_user import as_ordinary_user
from tests.rig import Home, descendants, until

ROOT = Path(__file__).parents[2]
TESTS = [
    "--copy",
    f"{ROOT}/examples/project:/project",
    "--workdir",
    "/project",
    "--",
    "python",
    "-m",
    "unittest",
    "discover",
    "-s",
    "tests",
]

pytestmark = pytest.mark.timeout(1800)


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", requirement], check=True)
    return [str(folder / "venv/bin/podbay")]


def test_a_wheel_as_an_ordinary_user(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    with Home(images=None) as home:
        home.command = install(tmp_path, next(tmp_path.glob("*.whl")))
        as_ordinary_user(home, tmp_path / "venv", ROOT / "examples")
        started = time.monotonic()
        result = home.cli("run", *TESTS)
        print(f"first use as an ordinary user: {time.monotonic() - started:.0f} s")
        assert result.returncode == 0, result.stderr.decode()
        assert b"the base template: " in result.stderr
        assert b"Ran 4 tests" in result.stderr


def test_a_git_url_with_set_up_interrupted_and_then_two_at_once(tmp_path):
    with Home(images=None) as home:
        home.command = install(tmp_path, f"git+{ROOT.as_uri()}")
        first = home.spawn("run", "--", "true")
        (kit,) = until(lambda: list(home.path.glob("images/kits/current-*")), 600)
        unpacked = kit.resolve().stat().st_ino
        tools = descendants(int((home.path / "server.lock").read_text().split()[0]))
        home.kill_server()
        assert first.wait() == 125
        for client in [home.spawn("run", *TESTS, stderr=subprocess.PIPE) for _ in range(2)]:
            assert b"Ran 4 tests" in client.communicate()[1]
        assert kit.resolve().stat().st_ino == unpacked
        assert not list(home.path.glob("images/*/.*partial*"))
        assert not [pid for pid in tools if Path(f"/proc/{pid}/exe").exists()]
