import pytest

from podbay import BuildFailed, Conflict, Forbidden, InvalidRequest, NotFound, Template
from tests.rig import until


def release(server, name, word, **options):
    return server.build(name, dockerfile=f"FROM scratch\nENV WORD={word}", **options)[0].digest


def test_tags_move_and_releases_stay(server):
    first, second = release(server, "moving:v1", 1, tags=["latest"]), release(server, "moving", 2)
    assert Template.get("moving", **server.reach).tags == {"latest": second, "v1": first}
    assert server.cli("template", "tag", f"moving@{first[:19]}", "latest", "stable").returncode == 0
    assert server.cli("template", "rm", "moving:v1").returncode == 0
    described = Template.get("moving", **server.reach)
    assert (described.digest, described.tags) == (first, {"latest": first, "stable": first})
    assert described.releases == [second, first]
    assert Template.get(f"moving@{second}", **server.reach).digest == second
    assert any(
        line.split()[:3] == ["moving", "latest,stable", first[:19]]
        for line in server.cli("template", "ls").stdout.decode().splitlines()
    )
    with pytest.raises(NotFound, match="no template 'moving:v1'; there is moving:latest, moving:stable"):
        server.create("moving:v1")
    for name, error in [("base", Conflict), ("seed", Conflict), ("snap_1", InvalidRequest), ("a b", InvalidRequest)]:
        with pytest.raises(error):
            release(server, name, 3)
    assert b"built in" in server.cli("template", "rm", "base").stderr


def test_old_releases_are_collected(server):
    tagged = release(server, "churning:kept", "tagged")
    digests = [release(server, "churning", number) for number in range(10, 15)]
    until(lambda: Template.get("churning", **server.reach).releases == [*digests[:1:-1], tagged])
    assert {f"sha256:{each}" for each in server.images()} & {*digests} == {*digests[2:]}
    Template.delete("churning", **server.reach)
    until(lambda: not {f"sha256:{each}" for each in server.images()} & {tagged, *digests})


def test_another_tenant_sees_no_template_build_upload_or_cached_step(server, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY Dockerfile /")
    built, _ = server.build("mine", tmp_path)
    other = {"url": server.url, "token": server.http.post("/v1/keys", json={"tenant": "other"}).json()["token"]}
    assert "mine" not in [each.name for each in Template.list(**other)] and Template.builds(**other) == []
    headers = {"Authorization": f"Bearer {other['token']}"}
    for name in ("mine", f"mine@{built.digest}", f"base@{built.digest}"):
        assert server.http.post("/v1/sandboxes", json={"template": name}, headers=headers).status_code == 404
        with pytest.raises(BuildFailed, match="no (template|release)"):
            Template.build("theirs", source=name, **other)
    for call in (
        f"GET /builds/{built.id}",
        f"GET /builds/{built.id}/events",
        f"POST /builds/{built.id}:cancel",
        "DELETE /templates/mine",
    ):
        assert server.http.request(call.split()[0], f"/v1{call.split()[1]}", headers=headers).status_code == 404
    upload = server.http.put("/v1/builds/uploads", content=bytes(1024)).json()["id"]
    order = {"name": "theirs", "dockerfile": "FROM scratch", "context": upload}
    assert server.http.post("/v1/builds", json=order, headers=headers).status_code == 412
    lines = []
    assert Template.build("mine", tmp_path, prepare=False, on_log=lines.append, **other).digest != built.digest
    assert "  cached" not in lines


def test_a_key_that_may_only_build_cannot_attach_a_secret(server):
    token = server.http.post("/v1/keys", json={"scopes": ["read", "templates"]}).json()["token"]
    options = {"dockerfile": "FROM scratch", "prepare": False, "url": server.url, "token": token}
    assert Template.build("narrow", **options).state == "ready"
    with pytest.raises(Forbidden, match="scope `write`"):
        Template.build("narrow", secrets=["any"], **options)


def test_a_snapshots_files_and_variables_become_a_template(server):
    with server.create(env={"WORD": "given"}) as box:
        box.run("echo made > /opt/made; rm /etc/issue; mv /usr/share/git-core /opt/moved", check=True)
        box.snapshot("prepared")
    with pytest.raises(Conflict, match="there is a snapshot named"):
        release(server, "prepared", 1)
    server.build("salvaged", source="prepared")
    assert server.cli("snapshots", "--rm", "prepared").returncode == 0
    survey = "echo $WORD $(cat /opt/made) $(ls -d /etc/issue /usr/share/git-core /opt/moved/templates 2>/dev/null)"
    assert server.output(f"FROM salvaged\nRUN {survey}") == ["given made /opt/moved/templates"]


def test_prune_keeps_only_the_steps_that_a_template_was_built_from(server):
    kept, dropped = (f"FROM scratch\nCOPY <<EOF /big\n{letter * 200_000}\nEOF" for letter in "kd")
    superseded = server.build("pruned", dockerfile=dropped)[0].digest
    server.build("pruned", dockerfile=kept)
    before = server.usage()["builds"]
    assert server.cli("prune").returncode == 0
    assert server.usage()["builds"] <= before - 200_000 and superseded[7:] not in server.images()
    assert "  cached" in server.build("pruned", dockerfile=kept)[1]
