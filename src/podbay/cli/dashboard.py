"""Opens the dashboard in a browser, signed in."""

from __future__ import annotations

import html
import os
import sys
import tempfile
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path

from podbay import home as state
from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.api import Api
from podbay.client.blocking import finish
from podbay.client.transport import BLOCKING


def _has_browser() -> bool:
    """Without a screen, `webbrowser` would start a text browser, which would use up the link and show nothing."""
    return sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def dashboard(parser: ArgumentParser) -> Perform:
    parser.add_argument("--no-open", action="store_true", help="only print the link")

    def perform(arguments: Namespace) -> None:
        api = Api(BLOCKING)
        url, _ = finish(api.address())
        if not os.environ.get("PODBAY_URL", "").strip():
            Path(state.keep_file(state.locate())).touch()

        def link() -> str:
            return f"{url}/dashboard/#ticket={finish(api.call('POST', '/dashboard/tickets'))['ticket']}"

        print(link(), flush=True)
        options.note("that link signs you in once, within two minutes")
        if not arguments.no_open and _has_browser():
            # Other users can read a browser's command line, so the ticket reaches it in a private file.
            with tempfile.NamedTemporaryFile("w", prefix="podbay-", suffix=".html", delete=False) as page:
                page.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link())}">')
            webbrowser.open(Path(page.name).as_uri())

    return perform
