import json

import httpx
import pytest
from e2b import BuildException, Sandbox, Template, wait_for_port, wait_for_url

from podbay.e2b import steps
from podbay.templates.images import Ready


@pytest.fixture(autouse=True)
def pointed_at_the_server(server, monkeypatch):
    """Without all of these, a client would fall back on E2B's own service."""
    variables = json.loads(server.cli("env", "--json").stdout)
    assert {"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN", "E2B_API_KEY"} <= variables.keys()
    monkeypatch.delenv("E2B_DEBUG", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_a_template_is_built_tagged_used_and_deleted(server, tmp_path):
    (tmp_path / "site/inner").mkdir(parents=True)
    (tmp_path / "site/inner/page.txt").write_text("served")
    template = (
        Template(file_context_path=tmp_path)
        .from_image("busybox")
        .copy("site/**/*.txt", "site")
        .set_envs({"PATH": "/opt/own:$PATH", "WORD": "a\\b"})
        .run_cmd("echo $(whoami) $PWD ${PATH%%:*} $(stat -c %U site/inner/page.txt)")
        .set_workdir("/app")
        .set_user("other")
        .set_start_cmd("httpd -p 8000 -h /home/user/site", wait_for_url("http://localhost:8000/inner/page.txt"))
    )
    entries = []
    built = Template.build(template, "e2b/site:v1", tags=["default"], memory_mb=256, on_build_logs=entries.append)
    assert "  user /home/user /opt/own user" in [entry.message for entry in entries]
    with Sandbox.create("e2b/site") as sandbox:
        printed = sandbox.commands.run('whoami; pwd; echo ${PATH%%:*} "$WORD"; wget -qO- localhost:8000/inner/page.txt')
        assert printed.stdout == "other\n/app\n/opt/own a\\b\nserved"
        assert sandbox.files.write("note", "").path == "/home/other/note"
        assert (sandbox.get_info().memory_mb, sandbox.get_info().template_id) == (256, "e2b/site")
    assert Template.assign_tags("e2b/site:v1", ["stable"]).build_id == built.build_id
    Template.remove_tags("e2b/site", "v1")
    assert {(each.tag, each.build_id) for each in Template.get_tags("e2b/site")} == {
        ("default", built.build_id),
        ("stable", built.build_id),
    }
    assert Template.get_info("e2b/site").default_build.build_id == built.build_id
    assert [each.build_id for each in Template.list_builds("e2b/site", tags=["stable"]).next_items()] == [
        built.build_id
    ]
    assert {"base", "e2b/site"} <= {each.template_id for each in Template.list().next_items()}
    assert [Template.exists("e2b/site"), Template.delete("e2b/site"), Template.exists("e2b/site")] == [
        True,
        True,
        False,
    ]
    assert Template.delete("e2b/site") is False


def test_a_failure_names_its_step():
    template = Template().from_image("busybox").set_envs({"A": "b"}).run_cmd("echo said; false")
    entries = []
    with pytest.raises(BuildException):
        Template.build(template, "e2b-broken")
    with pytest.raises(BuildException, match="failed to run command 'echo said; false': .* status 1\nsaid") as raised:
        Template.build(template, "e2b-broken", skip_cache=True, on_build_logs=entries.append)
    # What Podbay adds to an image is not the template's own step, and is not done again.
    assert not any("installing" in entry.message for entry in entries)
    assert raised.traceback[-1].name == "test_a_failure_names_its_step"


def test_an_upload_needs_its_own_signed_link(server):
    link = server.http.get("/templates/any/files/abc").json()
    assert link["present"] is False
    for url in (link["url"].replace("abc", "abd"), link["url"].replace("default", "other"), link["url"][:-1]):
        assert httpx.put(url, content=bytes(1024), trust_env=False).status_code == 401
    assert httpx.put(link["url"], content=bytes(1024), trust_env=False).status_code == 200
    assert server.http.get("/templates/any/files/abc").json()["present"] is True


def test_the_clients_own_checks_need_no_program():
    assert steps.check(wait_for_port(3000).get_cmd()) == Ready(port=3000)
    assert steps.check(wait_for_url("http://127.0.0.1:81/a?b", 204).get_cmd()) == Ready(
        port=81, path="/a?b", status=204
    )
    assert steps.check(wait_for_url("https://localhost").get_cmd()).command
