"""Templates, named snapshots, and builds with their logs."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.person import press


@pytest.fixture(scope="module", autouse=True)
def built(server):
    """A first build boots the machine that builds run in, which takes longer than a page is waited for."""
    order = {"name": "mine:v1", "dockerfile": "FROM base\nRUN true", "prepare": False}
    build = server.http.post("/v1/builds", json=order).json()["id"]
    assert '"state": "ready"' in server.http.get(f"/v1/builds/{build}/events").text


def test_a_build_is_followed_and_cancelled_and_its_log_is_kept(page):
    page.get_by_role("link", name="Builds").click()
    press(page, "New build")
    page.get_by_role("dialog").get_by_label("Name").fill("slow")
    page.get_by_label("Dockerfile").fill("FROM base\nNONSENSE")
    press(page.get_by_role("dialog"), "Build")
    expect(page.get_by_role("alert")).to_contain_text("NONSENSE")
    page.get_by_label("Dockerfile").fill("FROM base\nRUN echo '<b>'$((6 * 7)); sleep 1000")
    press(page.get_by_role("dialog"), "Build")
    output = page.get_by_label("Output")
    expect(output.get_by_role("heading")).to_have_text("slow")
    expect(output.locator(".xterm-rows")).to_contain_text("<b>42")
    expect(output.locator(".badge")).to_have_text("building")
    press(output, "Cancel")
    expect(output.locator(".badge")).to_have_text("failed")
    page.reload()
    expect(output.locator(".xterm-rows")).to_contain_text("<b>42")
    expect(output.locator(".xterm-rows")).to_contain_text("cancelled")


def test_a_link_leads_to_an_older_build(page, server):
    oldest = server.http.get("/v1/builds").json()["data"][-1]
    page.visit(f"builds?show={oldest['id']}")
    expect(page.locator(".xterm-rows")).to_contain_text("RUN true")


def test_a_template_is_prepared(page, server):
    """The page is told that base is not prepared yet, which spares the test a build of several minutes."""
    listed = server.http.get("/v1/templates/base").json() | {"prepared": False}
    page.route("**/v1/templates?*", lambda route: route.fulfill(json={"data": [listed], "next_cursor": None}))
    page.visit("templates")
    with page.expect_response("**/v1/templates/base:prepare") as prepared:
        press(page, "Prepare")
    assert prepared.value.ok
    page.unroute_all(behavior="wait")
    expect(page.get_by_role("row", name="Debian").first).to_contain_text("ready")


def test_templates_and_named_snapshots_are_listed_offered_and_deleted(page, server, shared):
    shared.snapshot("kept/state")
    page.get_by_role("link", name="Templates").click()
    rows = {
        name: page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        for name in ("base", "mine", "kept/state")
    }
    expect(rows["base"]).to_contain_text("ready")
    expect(rows["base"].get_by_role("button")).to_have_text(["New sandbox"])
    expect(rows["mine"]).to_contain_text("v1")
    for name, reference in (("mine", "mine:v1"), ("kept/state", "kept/state")):
        press(rows[name], "New sandbox")
        expect(page.get_by_role("dialog").get_by_label("Template")).to_have_value(reference)
        press(page, "Cancel")
        rows[name].get_by_role("button", name="Delete").click()
        press(page.get_by_role("dialog"), "Delete")
        expect(rows[name]).to_have_count(0)
    assert server.http.get("/v1/templates/mine").status_code == 404
    assert not shared.snapshots()
