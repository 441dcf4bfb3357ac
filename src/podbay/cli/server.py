"""The local server. These are the only commands that import the server's code, and only when they are run."""

from __future__ import annotations

import json
import os
import re
import shlex
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from podbay import home as state
from podbay import prerequisites
from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client import local, progress, transfer
from podbay.client.api import Api
from podbay.client.blocking import finish
from podbay.client.transport import BLOCKING
from podbay.errors import ServiceUnavailable

_RESTART_SECONDS = 120


def _detach() -> Callable[[], None]:
    """Carry on in a child. The parent exits when the child calls the function that is returned, or has ended."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
    os.close(reader)
    return lambda: os.close(writer)


def serve(parser: ArgumentParser) -> Perform:
    parser.add_argument("--background", action="store_true", help=SUPPRESS)

    def perform(arguments: Namespace) -> None:
        prerequisites.ensure()
        on_ready = _detach() if arguments.background and state.HEIRLOOMS not in os.environ else lambda: None
        from podbay.server.main import serve

        serve(Path(state.locate()), exit_when_idle=arguments.background, on_ready=on_ready)

    return perform


def stop(parser: ArgumentParser) -> Perform:
    return lambda _: options.note("the server has stopped" if local.stop(state.locate()) else "no server is running")


def restart(parser: ArgumentParser) -> Perform:
    def perform(_: Namespace) -> None:
        api = Api(BLOCKING)
        before, deadline = finish(api.call("GET", "/v1/status")), time.monotonic() + _RESTART_SECONDS
        finish(api.call("POST", "/v1/server:restart"))
        while time.monotonic() < deadline:
            with suppress(ServiceUnavailable):
                if (now := finish(api.call("GET", "/v1/status")))["started_at"] != before["started_at"]:
                    return options.note(f"release {now['version']} is running")
            time.sleep(0.05)
        raise ServiceUnavailable("the server did not come back; its log says why. Its sandboxes are still running")

    return perform


def backup(parser: ArgumentParser) -> Perform:
    parser.add_argument("file", help="such as podbay.tar.zst")

    def perform(arguments: Namespace) -> None:
        options.note("taking snapshots and writing the backup")
        finish(transfer.save(Api(BLOCKING), "/v1/backup", arguments.file))
        options.note(f"{arguments.file} holds the server's token and secrets; keep it private")

    return perform


def restore(parser: ArgumentParser) -> Perform:
    parser.add_argument("file", help="from `podbay backup`")

    def perform(arguments: Namespace) -> None:
        prerequisites.require_linux()
        from podbay.server.restore import restore

        restore(Path(arguments.file), Path(state.locate()))
        options.note(f"restored into {state.locate()}; each sandbox wakes when it is next used")

    return perform


def env(parser: ArgumentParser) -> Perform:
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        home = state.locate()
        server = local.ensure(home)
        Path(state.keep_file(home)).touch()
        # Other clients cannot show a first build's progress, and would give up long before its end.
        finish(progress.prepare(Api(BLOCKING, server.url, server.token), "base", {}))
        variables = {"PODBAY_URL": server.url, "PODBAY_TOKEN": server.token}
        variables |= dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), server.url)
        variables["E2B_DOMAIN"] = f"localhost:{server.url.rpartition(':')[2]}"
        variables["E2B_API_KEY"] = re.sub("^pb_", "e2b_", server.token)
        lines = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        print(json.dumps(variables, indent=2) if arguments.json else "\n".join(lines))

    return perform


def doctor(parser: ArgumentParser) -> Perform:
    options.add_json(parser)

    def perform(arguments: Namespace) -> int:
        prerequisites.require_linux()
        from podbay.server.doctor import examine

        findings = list(examine(Path(state.locate())))
        rows = [finding._asdict() for finding in findings]
        options.show(
            arguments,
            rows,
            check="name",
            result=lambda row: "advice" if row["advice"] else "ok" if row["passed"] else "FAILED",
            detail="detail",
        )
        return int(not all(finding.passed for finding in findings))

    return perform
