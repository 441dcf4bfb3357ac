"""Who gets in, and what guests and other sites can do to the page."""

import subprocess

import pytest
from playwright.sync_api import Error, expect

from tests.rig import until

MARKUP = "<img src=x id=injected><b id=injected>"


def new_key(server, tenant, *scopes):
    return server.http.post("/v1/keys", json={"tenant": tenant, "scopes": scopes}).json()


def test_a_link_signs_in_once_and_leaves_no_key_behind(browser, profile, server, link):
    page, address = profile.new_page(), link()
    page.goto(address)
    expect(page.get_by_text("Live")).to_be_visible()
    assert page.url.endswith("/dashboard/#/sandboxes")
    assert profile.storage_state() == {"cookies": [], "origins": []}
    page.reload()
    expect(page.get_by_text("Live")).to_be_visible()
    with browser.new_context() as stranger:
        (other := stranger.new_page()).goto(address, timeout=0)
        expect(other.get_by_role("alert")).to_contain_text("has been used")


def test_a_new_tab_is_signed_in_and_signing_out_ends_both(page, profile, server):
    (second := profile.new_page()).goto(server.url)
    second.get_by_role("button", name="Sign out").click()
    for each in (page, second):
        expect(each.get_by_label("API key")).to_be_visible()
        assert each.evaluate("sessionStorage.getItem('podbay-token')") is None


def test_a_key_shows_its_own_tenant_until_it_is_revoked(profile, server, shared):
    page, key = profile.new_page(), new_key(server, "acme", "write")
    page.goto(server.url)
    page.get_by_label("API key").fill("pb_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    page.get_by_label("API key").fill(f" {key['token']} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    page.goto(f"{server.url}/dashboard/#/sandboxes/{shared.id}")
    expect(page.get_by_text("There is no such sandbox")).to_be_visible()
    server.http.delete(f"/v1/keys/{key['id']}")
    page.goto(f"{server.url}/dashboard/#/sandboxes")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_key_that_only_reads_can_look_and_not_touch(page, server, shared, link):
    shared.run("echo readable | tee /root/note")
    page.goto(link(new_key(server, "default", "read")["token"]))
    expect(page.get_by_text("read only")).to_be_visible()
    page.visit("sandboxes", shared.id, "files")
    page.get_by_role("button", name="note").click()
    expect(page.locator("pre")).to_have_text("readable")
    for name in ("Pause", "Fork", "Upload", "Delete file"):
        expect(page.get_by_role("button", name=name)).to_be_disabled()


def test_text_from_guests_and_clients_stays_text(page, server):
    with server.create(name=MARKUP, metadata={MARKUP: MARKUP}) as box:
        expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
        box.files.write(f"/root/{MARKUP}.svg", f"<svg id=injected>{MARKUP}</svg>")
        box.run(rf"mkdir $(printf 'not-utf8-\377'); touch $(printf 'turned\342\200\256txt'); echo '{MARKUP}'")
        page.visit("sandboxes", box.id)
        expect(page.get_by_label("Details").locator("code")).to_have_text(MARKUP)
        expect(page.get_by_label("Recent commands")).to_contain_text(MARKUP)
        assert not page.locator("#injected").count()
        page.visit("sandboxes", box.id, "commands")
        expect(page.locator(".xterm-rows")).to_contain_text(MARKUP)
        assert not page.locator("#injected").count()
        page.visit("sandboxes", box.id, "files")
        expect(page.get_by_label("Folder")).to_contain_text("not-utf8-")
        expect(page.get_by_label("Folder")).to_contain_text("turned\\u202etxt")
        page.get_by_role("button", name=MARKUP).click()
        expect(page.locator("pre")).to_have_text(f"<svg id=injected>{MARKUP}</svg>")
        assert not page.locator("#injected").count()


def test_the_browser_would_refuse_markup_even_from_our_own_scripts(profile, server):
    (page := profile.new_page()).goto(server.url)
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_another_site_cannot_frame_call_or_steer_it(page, profile, server, shared, site):
    (other := profile.new_page()).goto(f"http://127.0.0.1:{site}/")
    frame = """src => new Promise(onload =>
        document.body.append(Object.assign(document.createElement('iframe'), {src, onload})))"""
    other.evaluate(frame, f"{server.url}/dashboard/")
    assert not other.frames[1].url.startswith(server.url)

    pause = f"{server.url}/v1/sandboxes/{shared.id}:pause"
    other.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).then(() => 0)", pause)
    assert shared.info().state == "running"

    with profile.expect_page() as opened:
        other.evaluate(
            "url => void (window.handle = open(url))", f"{server.url}/dashboard/#/sandboxes/{shared.id}/terminal"
        )
    expect(opened.value.get_by_role("button", name="Open a shell")).to_be_visible()
    until(lambda: other.evaluate("handle.closed"))
    assert not shared.processes()


def test_no_address_wakes_a_sandbox_or_starts_anything(page, shared):
    sleeper = shared.start("echo waiting; sleep 1000")
    next(iter(sleeper))
    shared.pause()
    landmarks = {"overview": "sleep 1000", "terminal": "Open a shell", "commands": "waiting", "files": "not running"}
    landmarks |= {"snapshots": "No snapshots yet", "network": "No rules"}
    expect(page.get_by_role("row", name="shared")).to_contain_text("paused")
    for tab, landmark in landmarks.items():
        page.visit("sandboxes", shared.id, tab)
        expect(page.locator(".xterm-rows" if tab == "commands" else "main")).to_contain_text(landmark)
    assert shared.info().state == "paused"
    assert [each.process_id for each in shared.processes()] == [sleeper.id]
    sleeper.kill()


def test_the_page_that_the_command_gives_a_browser_signs_it_in(server, profile, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened')
    browser.chmod(0o755)
    variables = server.env | {"BROWSER": str(browser), "TMPDIR": str(tmp_path)}
    subprocess.run([*server.command, "dashboard"], env=variables, check=True, capture_output=True)
    (tab := profile.new_page()).goto((tmp_path / "opened").read_text().strip(), wait_until="commit")
    expect(tab.get_by_role("heading", name="Sandboxes", level=1)).to_be_visible()
