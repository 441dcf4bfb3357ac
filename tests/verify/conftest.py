import json

import pytest

from tests.rig import Home, processes_using, until


class Installation(Home):
    def verify(self, *checks):
        """The exit status, and each check's row by its name. Whatever happened, nothing may be left behind."""
        result = self.cli("verify", "--json", *checks)
        assert result.stdout, result.stderr.decode()
        assert not [*self.path.glob("verify-*")]
        until(lambda: not self.leftovers())
        return result.returncode, {row["name"]: row for row in json.loads(result.stdout)}

    def leftovers(self):
        return [*self.path.glob("verify-*"), *processes_using(self.path / "verify-")]


@pytest.fixture(scope="package")
def prepare(server):
    """Makes installations. The session's server has built their images, with guards that were not weakened."""
    return Installation


@pytest.fixture
def installation(prepare):
    with prepare() as made:
        yield made
