"""Templates, named snapshots, and builds with their logs."""

from playwright.sync_api import expect

from tests.dashboard.person import press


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
    expect(output.locator(".xterm-rows")).to_contain_text("<b>42")
    expect(output.locator(".badge")).to_have_text("building")
    press(output, "Cancel")
    expect(output.locator(".badge")).to_have_text("failed")
    page.reload()
    expect(output.locator(".xterm-rows")).to_contain_text("<b>42")
    expect(output.locator(".xterm-rows")).to_contain_text("cancelled")


def test_templates_and_named_snapshots_are_listed_offered_and_deleted(page, server, shared):
    shared.snapshot("kept/state")
    made = server.http.post(
        "/v1/builds", json={"name": "mine:v1", "dockerfile": "FROM base\nENV A=1", "prepare": False}
    )
    assert '"state": "ready"' in server.http.get(f"/v1/builds/{made.json()['id']}/events").text
    page.get_by_role("link", name="Templates").click()
    rows = {
        name: page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        for name in ("base", "mine", "kept/state")
    }
    expect(rows["base"]).to_contain_text("ready")
    expect(rows["base"].get_by_role("button")).to_have_text(["New sandbox"])
    expect(rows["mine"]).to_contain_text("v1")
    for name in ("mine", "kept/state"):
        press(rows[name], "New sandbox")
        expect(page.get_by_role("dialog").get_by_label("Template")).to_have_value(name)
        press(page, "Cancel")
        rows[name].get_by_role("button", name="Delete").click()
        press(page.get_by_role("dialog"), "Delete")
        expect(rows[name]).to_have_count(0)
    assert server.http.get("/v1/templates/mine").status_code == 404
    assert not shared.snapshots()
