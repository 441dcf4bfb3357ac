"""`podbay mcp` as a child process, under the official client."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def call(self, tool, **arguments):
        return self.portal.call(partial(self.client.call_tool, tool, arguments))

    def __call__(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content
        return result.content[0].text

    def refused(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error, result.content
        return result.content[0].text

    def run(self, command, **arguments):
        return self("run_command", command=command, **{"wait": 600, **arguments})


@contextmanager
def connected(server, *words, **options):
    program = StdioServerParameters(
        command=server.command[0], args=[*server.command[1:], "mcp", *words], env=server.env
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(program, **options)) as client:
        yield Agent(portal, client)


@pytest.fixture(scope="module")
def agent(server):
    with connected(server, "--max-output", "3000", "--max-forks", "2", "--deny", "example.org") as found:
        yield found


@pytest.fixture
def connect(server):
    """Starts a server with the test's own options. `connect.close()` hangs up."""
    with ExitStack() as stack:

        def start(*words, **options):
            return stack.enter_context(connected(server, *words, **options))

        start.close = stack.close
        yield start
