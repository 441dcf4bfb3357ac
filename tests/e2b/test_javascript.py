"""E2B's JavaScript client and its command line."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rig import IMAGES, require_programs

SOURCE = Path(__file__).with_name("js")


@pytest.fixture(scope="module")
def clients():
    require_programs(node="nodejs", npm="npm")
    folder = IMAGES.with_name(f"js-{hashlib.sha256((SOURCE / 'package.json').read_bytes()).hexdigest()[:16]}")
    if not (folder / "installed").exists():
        shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
        subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=folder, check=True)
        (folder / "installed").touch()
    return folder


@pytest.fixture
def node(clients, variables, tmp_path):
    def run(*words, stdin=""):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "NO_COLOR": "1", **variables}
        done = subprocess.run(["node", *words], input=stdin, cwd=clients, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_client(node, prepared):
    assert node("--input-type=module", stdin=(SOURCE / "program.mjs").read_text()) == "done\n"


def test_the_command_line(node):
    def e2b(*words):
        return node("node_modules/.bin/e2b", *words)

    sandbox = re.search("[0-9a-f]{20}", e2b("sandbox", "create", "base", "--detach"))[0]
    assert e2b("sandbox", "exec", sandbox, "echo", "hello") == "hello\n"
    assert "echo hello" in e2b("sandbox", "logs", sandbox)
    assert sandbox in e2b("sandbox", "list")
    e2b("sandbox", "kill", sandbox)
    assert sandbox not in e2b("sandbox", "list")
    assert "code-interpreter-v1" in e2b("template", "list")
