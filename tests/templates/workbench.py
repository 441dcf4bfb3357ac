"""A server whose built images go when it does, for tests and benchmarks."""

import json
from contextlib import contextmanager

from podbay import Template
from tests.rig import Server, borrowed_images


class Workbench(Server):
    @property
    def reach(self):
        return {"url": self.url, "token": self.token}

    def build(self, name, *arguments, prepare=False, **options):
        """Returns the build and its log. Booting takes seconds, so most tests check their results in a last RUN."""
        lines = []
        built = Template.build(name, *arguments, prepare=prepare, on_log=lines.append, **self.reach, **options)
        return built, lines

    def output(self, dockerfile, *arguments, name="trial", **options):
        """What the steps of a build print."""
        _, lines = self.build(name, *arguments, dockerfile=dockerfile, **options)
        return [line[2:] for line in lines if line.startswith("  ") and not line.startswith(("  cached", "  pulling"))]

    def images(self):
        return {path.parent.name for path in (self.path / "images").glob("roots/[0-9a-f]*/image")}

    def usage(self):
        return {row["kind"]: row["bytes"] for row in json.loads(self.cli("df", "--json").stdout)}


@contextmanager
def workbench(config):
    # The worker's tools and saved machine are the same in every run, so they are made in the cache that is shared.
    with Server(config) as first:
        warmed = first.cli("template", "build", "warm", "-f", "-", input=b"FROM scratch\nRUN missing")
        assert b"status 127" in warmed.stderr, warmed.stderr.decode()
    with borrowed_images() as images, Workbench(config, images=images) as server:
        yield server
