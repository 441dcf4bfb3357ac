import os

import pytest

from podbay import Secret, Volume
from tests.rig import Home, Server
from tests.teams.conftest import Member

NO_POOL = "[pool]\nsize = 0"


@pytest.fixture(scope="module")
def backed_up(server, tmp_path_factory):
    """The file, and what the server had. That server and its state folder are gone."""
    file = tmp_path_factory.mktemp("backup") / "podbay.tar.zst"
    with Server(NO_POOL) as old:
        member = Member(old, "acme")
        where = {"url": member.url, "token": member.token}
        Secret.set("github", "private-value", hosts=["example.com"], **where)
        Volume.create("data", **where)
        running = member.create(name="running", secrets=["github"], volumes={"/data": "data"})
        running.run("echo early > /note", check=True)
        running.snapshot("early")
        running.run("echo late > /note; echo shared > /data/note", check=True)
        process = running.start("echo before; cat")
        next(iter(process))
        member.create(name="stopped").stop()
        result = old.cli("backup", file)
        assert result.returncode == 0, result.stderr
        assert running.info().state == "running"
        assert not list(old.path.glob("sandboxes/tmp_*"))
    yield file, member.token, process.id
    file.unlink()


def test_a_new_host_gets_sandboxes_with_their_processes_and_all_that_they_use(backed_up):
    file, token, process_id = backed_up
    assert file.stat().st_mode & 0o077 == 0
    new = Server(NO_POOL, images=None)
    result = new.cli("restore", file)
    assert result.returncode == 0, result.stderr
    assert b"in use already" in new.cli("restore", file).stderr
    with new:
        new.token = token
        box = new.connect("running")
        assert box.run("cat /note /data/note; echo ${GITHUB:+set}").stdout == "late\nshared\nset\n"
        (process := box.process(process_id)).feed("after\n")
        assert process.wait().stdout == "before\nafter\n"
        box.rollback("early")
        assert box.files.read_text("/note") == "early\n"
        assert new.connect("stopped").run("echo booted").stdout == "booted\n"


@pytest.mark.parametrize("damage", ["cut", "other"])
def test_a_damaged_backup_leaves_the_folder_empty(backed_up, tmp_path, damage):
    with backed_up[0].open("rb") as file:
        start = file.read(2_000_000)
    (tmp_path / "file").write_bytes(os.urandom(1000) if damage == "other" else start)
    with Home(images=None) as home:
        result = home.cli("restore", tmp_path / "file")
        assert result.returncode == 1
        assert b"damaged" in result.stderr or b"ends early" in result.stderr
        assert {each.name for each in home.path.iterdir()} == {"config.toml", "port", "server.lock"}
