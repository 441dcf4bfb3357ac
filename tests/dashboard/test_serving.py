"""The files, the tickets and the command, without a browser."""

from pathlib import Path

import httpx
import pytest

from podbay import Unauthorized
from podbay.client import local
from podbay.dashboard.tickets import LIFETIME, Tickets


def redeem(link):
    url, _, ticket = link.strip().partition("#ticket=")
    return httpx.post(f"{url}tickets:redeem", headers={"Authorization": f"Bearer {ticket}"}, trust_env=False)


def test_a_ticket_works_once_and_not_for_long():
    now = 0
    tickets = Tickets(lambda: now)
    first, second = tickets.issue("key", "token"), tickets.issue("key", "token")
    assert tickets.redeem(first) == "token"
    with pytest.raises(Unauthorized):
        tickets.redeem(first)
    now = LIFETIME
    with pytest.raises(Unauthorized):
        tickets.redeem(second)


def test_a_key_that_asks_for_many_loses_only_its_own_oldest():
    tickets = Tickets()
    other, *many = [tickets.issue(key, key) for key in ["quiet", *["busy"] * 100]]
    assert (tickets.redeem(other), tickets.redeem(many[-1])) == ("quiet", "busy")
    with pytest.raises(Unauthorized):
        tickets.redeem(many[0])


def test_only_the_dashboards_own_files_are_served_without_a_key(server):
    with httpx.Client(base_url=server.url, trust_env=False, follow_redirects=True) as http:
        for path in ("/", "/dashboard", "/dashboard/vendor/xterm/xterm.mjs"):
            found = http.get(path)
            assert found.status_code == 200 and "set-cookie" not in found.headers
            assert {"script-src 'self'", "frame-ancestors 'none'"} < {
                *found.headers["content-security-policy"].split("; ")
            }
        for name in ("%2e%2e/front.py", "..%2ffront.py", "/etc/passwd", "%00", "pages", "x" * 300, "tickets"):
            assert http.get(f"/dashboard/{name}").json()["code"] == "not_found"
        assert http.put("/dashboard/main.js").status_code == 404
        for route in ("tickets", "tickets:redeem"):
            assert http.post(f"/dashboard/{route}").status_code == 401


def test_a_ticket_is_no_key_and_a_key_is_no_ticket(server, link):
    ticket = link().partition("=")[2]
    assert server.http.get("/v1/me", headers={"Authorization": f"Bearer {ticket}"}).status_code == 401
    assert server.http.post("/dashboard/tickets:redeem").status_code == 401


def test_a_sandboxs_own_paths_are_not_taken_for_the_dashboards(server, shared):
    port = server.http.get(f"/v1/sandboxes/{shared.id}/ports/8000").json()
    assert server.http.get("/dashboard/", headers=port["headers"]).status_code == 502


def test_the_command_opens_a_browser_and_keeps_the_local_server(home, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened')
    browser.chmod(0o755)
    home.env |= {"BROWSER": str(browser), "TMPDIR": str(tmp_path)}
    printed = home.cli("dashboard").stdout.decode()
    started = local.find(str(home.path))
    assert printed.startswith(f"{started.url}/dashboard/#") and started.token not in printed
    page = Path((tmp_path / "opened").read_text().strip().removeprefix("file://"))
    assert page.stat().st_mode & 0o077 == 0
    for each in (printed, page.read_text().split('"')[3].removeprefix("0;url=")):
        assert redeem(each).json() == {"token": started.token}
    assert (home.path / "keep-running").exists()
    home.cli("stop")
    assert not (home.path / "keep-running").exists()


def test_the_command_signs_in_to_a_remote_server_with_the_key_that_it_has(server, home):
    key = server.http.post("/v1/keys", json={"tenant": "remote", "scopes": ["read"]}).json()["token"]
    home.env |= {"PODBAY_URL": server.url, "PODBAY_TOKEN": key}
    assert redeem(home.cli("dashboard", "--no-open").stdout.decode()).json() == {"token": key}
    assert not local.find(str(home.path)) and not (home.path / "keep-running").exists()
