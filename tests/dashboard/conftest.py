"""Chromium, signed in to a real server."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.rig import PATIENCE, Server, require_programs

_AT_HOME = (
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


@pytest.fixture(scope="module")
def server():
    """Not the session's, since these tests count its sandboxes and restart it."""
    with Server('pool.size = 0\ngateway.hosts = { "pinned.example.com" = "127.0.0.1" }') as running:
        yield running


@pytest.fixture(scope="module")
def shared(server):
    with server.create(name="shared", snapshots="off") as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright runs, no other event loop can in this thread."""
    require_programs(chromium="chromium")
    expect.set_options(timeout=2000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_AT_HOME, timeout=0)


@pytest.fixture
def profile(browser):
    """A browser with no past."""
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        context.set_default_timeout(2000 * PATIENCE)
        yield context


@pytest.fixture
def link(server):
    def make(token=None):
        issued = server.http.post("/dashboard/tickets", headers={"Authorization": f"Bearer {token or server.token}"})
        return f"{server.url}/dashboard/#ticket={issued.json()['ticket']}"

    return make


@pytest.fixture
def page(profile, server, link):
    """Signed in. `page.visit` goes to one of its addresses. No script may fail, or reach for another host."""
    opened, faults = profile.new_page(), []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    opened.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(server.url) or faults.append(sent.url))
    opened.goto(link())
    expect(opened.get_by_role("heading", name="Sandboxes", level=1)).to_be_visible()
    opened.visit = lambda *parts: opened.goto(f"{server.url}/dashboard/#/{'/'.join(parts)}")
    yield opened
    assert not faults
    assert not opened.locator(".toast.problem").all_inner_texts()


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>another site")

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    """The port of another web server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        yield other.server_port
        other.shutdown()
