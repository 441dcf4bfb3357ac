import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_demo(server):
    demo = Path(__file__).parents[1] / "examples/demo.py"
    said = subprocess.run([sys.executable, demo], env=server.env, capture_output=True, text=True, check=True).stdout
    assert "\nroot\n" in said
    assert "Ran 4 tests" in said
    assert said.count(os.uname().release) == 1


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
