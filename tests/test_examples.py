import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from podbay.gateway import Authority
from tests.rig import IMAGES, Home, require_programs


def run_example(name, env, *words):
    example = Path(__file__).parents[1] / "examples" / name
    done = subprocess.run([sys.executable, "-B", example, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo(server):
    said = run_example("demo.py", server.env)
    assert "\nroot\n" in said
    assert "Ran 4 tests" in said
    assert said.count(os.uname().release) == 1


@pytest.mark.usefixtures("server")  # which has built the images
def test_the_coding_agent_pushes_a_fix_with_a_token_that_it_never_sees():
    require_programs(git="git")
    with Home() as home:
        # The gateway's tests have a saved machine that trusts this authority.
        Authority.load_or_create(kept := IMAGES.with_name("origins.pem"))
        shutil.copy(kept, home.path / "forge-authority.pem")
        env = {name: value for name, value in home.env.items() if not name.lower().endswith("_proxy")}
        transcript, _, forge = run_example("coding_agent.py", env, "--folder", home.path).partition("The forge's token")
    assert re.search(r"FAILED.*\nOK\n.*git push", transcript, re.DOTALL)
    assert re.search(r"^my token is \S+$", transcript, re.MULTILINE)
    assert re.search(r"real-\w+", forge)[0] not in transcript
    assert "git-receive-pack, with the real token" in transcript
    assert "fix: Average the two middle values" in forge


def test_trying_fixes_keeps_only_the_fork_that_passes(server):
    before = {each.id for each in server.sandboxes()}
    said = run_example("try_fixes.py", server.env)
    assert (said.count("fails "), said.count("passes  average")) == (2, 1)
    with server.connect(re.search(r"Kept (\w+)", said)[1]) as kept:
        assert {each.id for each in server.sandboxes()} - before == {kept.id}
        assert "~middle" in kept.files.read_text("/project/stats.py")


def test_an_e2b_program_says_the_same_before_and_after_its_move(server):
    variables = json.loads(server.cli("env", "--json").stdout)
    assert variables["E2B_API_URL"] == variables["E2B_SANDBOX_URL"] == server.url and variables["E2B_DOMAIN"]
    for name in ("before.py", "after.py"):
        said = run_example(f"from_e2b/{name}", server.env | variables)
        assert said == "Q3, by user\nnorth 165\nsouth 80\nno sales in the west (exit code 1)\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (Path(__file__).parents[1] / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/sdk.md"])
def test_the_python_in_the_docs_runs(server, page):
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", block], env=server.env, check=True)


def test_the_api_pages_example_runs(home):
    environment = home.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said = subprocess.check_output(["bash", "-ec", blocks("docs/api.md", "sh")[0]], env=environment, text=True)
    assert '"exit_code": 0' in said
    assert '{"bytes_written": 9}' in said
    assert '"state": "deleted"' in said
