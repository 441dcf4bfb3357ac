"""Drives a browser in a sandbox with Playwright, and forks the sandbox with the page still open.

    pip install playwright        # it needs no browser on this machine
    python examples/browser.py https://example.com --click "Learn more" --allow "*.iana.org" --allow iana.org

The browser can reach the page's host and whatever else is allowed. Each of its requests is in the audit.
"""

import argparse
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from podbay import PodbayError, Sandbox

PATIENCE_MS = 180_000  # without KVM a browser is slow


@contextmanager
def open_page(playwright, box):
    """The page that the sandbox's Chromium has open. Leaving the block only disconnects."""
    forward = [sys.executable, "-m", "podbay", "port", box.id, "9222"]
    with subprocess.Popen(forward, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as forwarder:
        try:
            address = forwarder.stdout.readline().strip()
            with playwright.chromium.connect_over_cdp(address, timeout=PATIENCE_MS) as browser:
                browser.contexts[0].set_default_timeout(PATIENCE_MS)
                yield browser.contexts[0].pages[0]
        finally:
            forwarder.terminate()


def main(url: str, click: str | None, allow: list[str], screenshot: str) -> None:
    rules = [urlsplit(url).netloc, *allow]
    with sync_playwright() as playwright, Sandbox.create("browser", allow=rules, ephemeral=True) as box:
        with open_page(playwright, box) as page:
            page.goto(url)
            print(f"loaded   {page.title()!r}")
            if click:
                page.get_by_text(click).first.click()
                page.wait_for_load_state()
                print(f"clicked  {page.title()!r}")
            page.screenshot(path=screenshot)
            print(f"saved    {screenshot}")
        with box.fork()[0] as fork, open_page(playwright, fork) as page:
            print(f"forked   {page.title()!r}")
        for decision in box.audit():
            if decision.kind == "http" or not decision.allowed:
                print("allowed " if decision.allowed else "refused ", decision.target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url", nargs="?", default="https://example.com")
    parser.add_argument("--click", metavar="TEXT", help="click on this text once the page has loaded")
    parser.add_argument("--allow", action="append", default=[], metavar="RULE", help="beside the page's own host")
    parser.add_argument("--screenshot", default="screenshot.png")
    try:
        main(**vars(parser.parse_args()))
    except PodbayError as error:
        sys.exit(f"podbay: {error}")
