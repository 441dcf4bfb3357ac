import os
import subprocess
import sys
from pathlib import Path


def test_the_demo(server):
    demo = Path(__file__).parents[1] / "examples/demo.py"
    said = subprocess.run([sys.executable, demo], env=server.env, capture_output=True, text=True, check=True).stdout
    assert "\nroot\n" in said
    assert "Ran 4 tests" in said
    assert said.count(os.uname().release) == 1
