"""Real package installs in a guest. They use the machine's own network, so only `make test-packages` runs them.

No host is named here. A run on the public network shows where each tool goes, and `policy suggest` makes the
allowlist for a second run, in a new sandbox.
"""

import pytest

from tests.rig import PATIENCE

pytestmark = pytest.mark.timeout(60 * PATIENCE)

INSTALLS = {
    "pip": "pip install six && python3 -c 'import six'",
    "uv": "pip install uv && uv pip install --target got idna && test -d got/idna",
    "npm": """npm install --no-audit is-number && node -e 'require("is-number")'""",
    "apt": "apt-get update --error-on=any && apt-get install -y hello && hello",
}


def install(server, tool, **rules):
    with server.create(**rules) as box:
        box.run(INSTALLS[tool], timeout=20 * PATIENCE, check=True)
        return box.suggest_policy(), box.audit()


@pytest.mark.parametrize("tool", INSTALLS)
def test_an_install_works_on_the_public_network_and_under_its_suggested_allowlist(server, tool):
    rules, _ = install(server, tool, network="public")
    _, audit = install(server, tool, allow=rules)
    assert {(each.kind, each.reason) for each in audit} == {("dns", "rule"), ("http", "rule")}
