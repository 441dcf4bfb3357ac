import re
import struct

import pytest

from tests.rig import PATIENCE, until
from tests.test_examples import run_example

TEMPLATE = "browser"

pytestmark = pytest.mark.timeout(15 * PATIENCE)


def test_the_example_loads_clicks_and_forks(server, template, world, tmp_path):
    picture = tmp_path / "page.png"
    said = run_example(
        "browser.py", server.env, f"https://{world.site}/button", "--click", "Draw", "--screenshot", picture
    )
    titles = dict(re.findall(r"(\w+) +'(.*)'", said))
    assert titles["loaded"] == "Waiting"
    # Had the fork loaded the page again, it would not have the same random number.
    assert titles["forked"] == titles["clicked"] and titles["clicked"].startswith("Number 0.")
    assert world.log.targets.count("/button") == 1
    assert struct.unpack_from(">8s8xI", picture.read_bytes()) == (b"\x89PNG\r\n\x1a\n", 1280)
    assert set(re.findall(r"^refused +(.*)", said, re.MULTILINE)) == {"ads.example.com"}


def test_an_unused_browser_is_not_root_calls_nobody_and_lets_its_sandbox_sleep(server, template):
    with server.create(template, idle_timeout=PATIENCE / 20) as box:
        assert set(box.run("ps -o user= -C chromium").stdout.split()) == {"user"}
        until(lambda: box.info().state == "suspended")
        assert box.audit() == []
