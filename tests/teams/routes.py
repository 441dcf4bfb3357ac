"""Every route that takes an API key, read from the tables that the server itself routes by."""

import re
from typing import NamedTuple

from podbay.api import app, gate
from podbay.e2b import front


class Route(NamedTuple):
    method: str
    path: str
    """With `{name}` for each parameter."""
    streams: bool = False

    @property
    def parameters(self):
        return re.findall(r"\{(\w+)", self.path)

    @property
    def is_open(self):
        return bool(gate._OPEN.fullmatch(self.path))

    def fill(self, value):
        return re.sub(r"\{(\w+)[^}]*\}", lambda found: value(found[1]), self.path)


def _spellings(pattern):
    """Each text that a pattern of E2B's table stands for."""
    if not (group := re.search(r"\((?:\?P<(\w+)>)?([^()]*)\)(\??)", pattern)):
        return [pattern]
    name, body, optional = group.groups()
    choices = [f"{{{name}}}"] if body.endswith("+") else [*body.split("|"), *[""] * bool(optional)]
    return [text for each in choices for text in _spellings(pattern.replace(group[0], each, 1))]


def every_route():
    for module in app._MODULES:
        for route in module.router.routes:
            streams = "text/event-stream" in str(getattr(route, "responses", ""))
            yield from (Route(method, route.path, streams) for method in getattr(route, "methods", ()))
    for pattern, _ in front._ROUTES._table:
        yield from (Route(*line.split(" ", 1)) for line in _spellings(pattern.pattern))


def every_socket():
    return [
        Route("GET", route.path)
        for module in app._MODULES
        for route in module.router.routes
        if not hasattr(route, "methods")
    ]
