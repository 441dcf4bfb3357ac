"""Each page, used as a person would, on real VMs."""

import re

from playwright.sync_api import expect

from podbay import Secret
from tests.dashboard.person import press
from tests.rig import until


def test_the_list_follows_the_server_and_can_be_searched(page, server, shared):
    with server.create(name="outsider", metadata={"team": "search"}) as box:
        row = page.get_by_role("row", name="outsider")
        expect(row).to_contain_text(re.compile(r"running.*\d+%.*\d+ MiB"))
        expect(page.get_by_label("In memory")).to_contain_text("2")
        box.pause()
        expect(row).to_contain_text("paused")
        press(page, "Running")
        expect(page.locator("tbody .name")).to_have_text(["shared"])
        press(page, "All")
        page.get_by_label("Search").fill(" TEAM=sea")
        expect(page.locator("tbody .name")).to_have_text(["outsider"])
    expect(page.get_by_text("No sandbox matches")).to_be_visible()


def test_a_sandbox_is_made_moved_and_deleted(page, server):
    press(page, "New sandbox")
    page.get_by_role("dialog").get_by_label("Name").fill("by-hand")
    page.get_by_label("Allowed hosts").fill("*.com")
    press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("*.com")
    page.get_by_label("Allowed hosts").fill(" example.com \n\nGET example.org\n")
    press(page, "Create")
    expect(page.locator(".plot.memory")).to_contain_text(re.compile(r"\d+ MiBof"))
    expect(page.get_by_label("CPU").locator("path.line")).to_have_attribute("d", re.compile(r"^M[\d.,LM]+$"))
    box = server.connect("by-hand")
    assert box.info().network["allow"] == ["example.com", "GET example.org"]
    for move, state in (("Pause", "paused"), ("Suspend", "suspended"), ("Wake", "running")):
        press(page, move)
        expect(page.locator(".heading .badge")).to_have_text(state)
        assert box.info().state == state
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    until(lambda: box.id not in [each.id for each in server.sandboxes()])
    expect(page.get_by_role("heading", name="Sandboxes", level=1)).to_be_visible()


def test_the_terminal(page, shared):
    page.visit("sandboxes", shared.id, "terminal")
    press(page, "Open a shell")
    screen = page.locator(".xterm-rows")

    def enter(line, answer):
        expect(page.get_by_text("Connected as root")).to_be_visible()
        expect(screen).to_contain_text(re.compile(r"#\s*$"))
        page.keyboard.insert_text(line)
        page.keyboard.press("Enter")
        expect(screen).to_contain_text(answer)

    enter("x=é€; echo $x$((6 * 7)) $(tty)", "é€42 /dev/pts/")
    # It asks the terminal what it is. A replay must not answer again, into the next command.
    enter(r"printf '\e[c'; read -sd c; echo answered-$?", "answered-0")
    enter("echo sleeping-$?; sleep 1000", "sleeping-0")
    until(lambda: shared.run("grep -qx sleep /proc/[0-9]*/comm").exit_code == 0)
    page.keyboard.press("Control+C")
    expect(screen).to_contain_text(re.compile(r"\^C.*#\s*$"))
    page.reload()
    enter("echo kept-$x", "kept-é€")
    page.set_viewport_size({"width": 900, "height": 600})
    (shell,) = shared.processes()
    size = f"stty size < /proc/{shell.pid}/fd/0"
    until(lambda: int(shared.run(size).stdout.split()[0]) == screen.locator("> div").count() < 25)
    press(page, "End shell")
    expect(page.get_by_role("button", name="New shell")).to_be_visible()
    assert not shared.processes()


def test_commands_and_their_output(page, shared):
    shared.run(r"seq 50000; printf '\033[31mred\033[0m end\n' >&2; exit 3")
    page.visit("sandboxes", shared.id, "commands")
    output, history = page.get_by_label("Output"), page.get_by_label("History")
    expect(output.locator(".xterm-rows")).to_contain_text("50000")
    expect(output.locator(".badge")).to_have_text("exit 3")
    page.get_by_label("Command", exact=True).fill("until test -e /tmp/go; do sleep 0.1; done; echo li''ve; sleep 1000")
    page.keyboard.press("Enter")
    expect(output.locator(".badge")).to_have_text("running")
    shared.files.write("/tmp/go", "")
    expect(output.locator(".xterm-rows")).to_have_text("live")
    press(output, "Kill")
    expect(history.get_by_role("row").first).to_contain_text("exit 137")
    history.get_by_role("button", name="seq 50000").click()
    expect(output.locator(".xterm-rows")).to_contain_text("50000")
    for number in range(50):
        shared.run(["/bin/true", str(number)])
    expect(history.get_by_role("row").first).to_contain_text("true 49")
    press(history, "Show older")
    expect(history).to_contain_text("seq 50000")


def test_files(page, shared, tmp_path):
    shared.files.write("/root/a b#?/text", "\ufeffone\r\ntwo\r\n")
    shared.files.write("/root/a b#?/binary", bytes(range(256)))
    shared.files.write("/root/a b#?/shot.PNG", page.screenshot(clip={"x": 0, "y": 0, "width": 30, "height": 20}))
    page.visit("sandboxes", shared.id, "files")
    page.get_by_role("link", name="a b#?").click()
    press(page, "text")
    expect(page.locator("pre span")).to_have_text(["one", "two"])
    press(page, "shot.PNG")
    expect(page.locator("img.picture")).to_have_js_property("naturalWidth", 30)
    press(page, "binary")
    expect(page.get_by_text("This is not text")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_bytes() == bytes(range(256))
    press(page, "Delete file")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("button", name="binary")).to_have_count(0)
    page.locator("input[type=file]").set_input_files({"name": "text", "mimeType": "text/plain", "buffer": b"new"})
    press(page, "Replace")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert [each.name for each in shared.files.list("/root/a b#?")] == ["shot.PNG", "text"]
    assert shared.files.read_text("/root/a b#?/text") == "new"


def test_rollback_and_fork_on_a_click(page, server):
    with server.create(name="root", snapshots="off") as box:
        box.files.write("/state", "before")
        page.visit("sandboxes", box.id, "snapshots")
        press(page, "Snapshot")
        row = page.get_by_role("row", name="manual")
        expect(row).to_be_visible()
        box.files.write("/state", "after")
        press(row, "Changes")
        expect(page.get_by_role("dialog")).to_contain_text("modified/state")
        press(page, "Close")
        press(row, "Roll back")
        expect(page.get_by_text("Rolled back")).to_be_visible()
        assert box.files.read_text("/state") == "before"
        press(page, "Undo")
        expect(page.get_by_role("row", name="undo")).to_have_count(2)
        assert box.files.read_text("/state") == "after"

        page.get_by_role("button", name="manual snapshot of root").click()
        press(page.get_by_role("dialog"), "Fork")
        page.get_by_role("link", name="Open").click()
        with server.connect(page.url.rpartition("/")[2]) as child, child.fork()[0] as grandchild:
            assert child.files.read_text("/state") == "before"
            tree = page.locator(".lane")
            expect(tree).to_have_text(["root", child.id[:12], grandchild.id[:12]])
            box.delete()
            expect(tree).to_have_text([box.id[:12], child.id[:12], grandchild.id[:12]])


def test_a_blocked_request_is_allowed_from_the_audit(page, server, shared, site):
    Secret.set("kept", "a-real-value", hosts=["api.example.com"], url=server.url, token=server.token)
    host = f"pinned.example.com:{site}"
    headers = {"api.example.com": {"x-team": "kept"}}
    shared.set_network(allow=[f"GET {host}/open"], deny=["example.org"], secrets=["kept"], headers=headers)
    page.visit("sandboxes", shared.id, "network")
    fetch = f"curl -s http://{host}/closed"
    assert "refused" in shared.run(f"{fetch}; getent hosts example.org").stdout
    blocked = page.get_by_label("Blocked requests")
    expect(blocked.get_by_role("row", name="example.org")).to_contain_text("deny rule")
    press(blocked, "Allow this")
    expect(page.get_by_role("dialog").get_by_label("Rule")).to_have_value(f"GET {host}/closed")
    press(page, "Allow")
    expect(blocked).to_contain_text("now allowed")
    assert "another site" in shared.run(fetch).stdout
    expect(page.get_by_label("Audit").get_by_role("row", name="/closed").first).to_contain_text("allowed")
    press(page, f"Remove GET {host}/open")
    expect(page.get_by_label("Rules")).not_to_contain_text("/open")
    rules = {"allow": [f"GET {host}/closed"], "deny": ["example.org"], "network": "none", "secrets": ["kept"]}
    assert server.http.get(f"/v1/sandboxes/{shared.id}/network").json() == rules | {
        "headers": {"api.example.com": ["x-team"]}
    }


def test_a_hidden_tab_holds_no_stream_and_catches_up_when_it_is_shown(page, shared):
    hide = """value => {
        Object.defineProperty(document, 'hidden', {value, configurable: true});
        document.dispatchEvent(new Event('visibilitychange'));
    }"""
    row = page.get_by_role("row", name="shared")
    shared.pause()
    expect(row).to_contain_text("paused")
    with page.expect_request(lambda sent: sent.url.endswith("/v1/events")):
        page.reload()
    with page.expect_event("requestfailed", lambda sent: sent.url.endswith("/v1/events")):
        page.evaluate(hide, True)
    shared.wake()
    page.evaluate(hide, False)
    expect(row).to_contain_text("running")


def test_it_carries_on_when_the_server_comes_back(page, server, shared):
    process = shared.start("echo one; until test -e /tmp/back; do sleep 0.1; done; echo two")
    page.visit("sandboxes", shared.id, f"commands?show={process.id}")
    expect(page.locator(".xterm-rows")).to_have_text("one")
    server.kill_server()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    server.start()
    shared.files.write("/tmp/back", "")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.locator(".xterm-rows")).to_have_text("onetwo")
