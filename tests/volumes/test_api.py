"""Volumes and their files through the API, the SDK and the CLI."""

import json
import os
import socket
import subprocess
import sys

import pytest

from podbay import AsyncVolume, Conflict, InvalidRequest, NotFound, OperationFailed, PodbayError, Sandbox, Volume
from tests.rig import until
from tests.test_examples import blocks


def test_a_volume_is_made_found_resized_and_deleted(server, make_volume):
    volume, place = make_volume(size_mib=4), {"url": server.url, "token": server.token}
    assert Volume.connect(volume.name, **place).id == Volume.connect(volume.id, **place).id == volume.id
    with pytest.raises(Conflict, match="exists already"):
        Volume.create(volume.name, **place)
    volume.files.write("a", bytes(2 << 20))
    with pytest.raises(Conflict, match="holds 3 MiB"):
        volume.resize(2)
    volume.resize(8)
    (listed,) = [each for each in Volume.list(**place) if each.id == volume.id]
    assert (listed.size_mib, listed.used_bytes, listed.sandboxes) == (8, (2 << 20) + 1024, [])
    assert server.http.get("/v1/storage").json()["volumes"] >= 2 << 20
    volume.delete()
    volume.delete()
    assert not (server.path / "volumes" / volume.id).exists()
    with pytest.raises(NotFound, match="no volume"):
        volume.files.exists("a")


@pytest.mark.parametrize("name", ["", "a/b", "..", "a:ro", "vol_1", "-a", "é", "a\n", "a" * 129])
def test_a_bad_name_is_refused(server, name):
    with pytest.raises(InvalidRequest, match="name"):
        Volume.create(name, url=server.url, token=server.token)


@pytest.mark.parametrize(
    "paths", [["data"], ["/"], ["/etc"], ["/a/../proc/x"], ["//dev"], ["/run"], ["/a", "/a/b"], ["/a\0"]]
)
def test_a_bad_place_for_a_volume_is_refused(server, volume, paths):
    with pytest.raises(InvalidRequest, match="volume"):
        server.create(volumes=dict.fromkeys(paths, volume))


def test_a_create_that_cannot_mount_leaves_no_sandbox(server, volume):
    with pytest.raises(NotFound, match="no volume 'absent'"):
        server.create(volumes={"/v": "absent"})
    with pytest.raises(Conflict, match="could not be mounted: /usr/bin/env: File exists"):
        server.create(volumes={"/usr/bin/env": volume})
    assert volume.info().sandboxes == []


def test_files(volume):
    files, large = volume.files, os.urandom(3_000_000)
    files.write("/a/b/large", large, mode=0o600, user="1000:5")
    files.write("a/empty", "")
    files.write("a/text", "one ")
    files.write("a/text", "two", append=True)
    assert (files.read_bytes("a/b/large"), files.read_bytes("a/empty")) == (large, b"")
    assert files.read_bytes("a/../../a/./text", offset=2, length=4) == b"e tw"
    files.write("a/b/large", "replaced")
    entry = files.stat("a/b/large")
    assert (entry.path, entry.size_bytes, entry.mode, entry.owner_uid, entry.owner_gid) == (
        "/a/b/large",
        8,
        0o600,
        1000,
        5,
    )
    files.move("a/text", "c/text")
    assert [each.path for each in files.list(depth=2)] == ["/a", "/a/b", "/a/empty", "/c", "/c/text"]
    for error, mistake in [
        (NotFound, lambda: files.read_bytes("absent")),
        (InvalidRequest, lambda: files.read_bytes("a")),
        (InvalidRequest, lambda: files.write("a", "x")),
        (InvalidRequest, lambda: files.write("/", "x")),
        (InvalidRequest, lambda: files.write("a/empty/below", "x")),
        (InvalidRequest, lambda: files.write("x", "x", user="root")),
        (InvalidRequest, lambda: files.move("a", "a/b/a")),
        (InvalidRequest, lambda: files.remove("/")),
        (Conflict, lambda: files.remove("a", recursive=False)),
        (Conflict, lambda: files.mkdir("a/empty")),
    ]:
        with pytest.raises(error):
            mistake()
    files.remove("a")
    files.remove("c")
    assert (files.list(), volume.info().used_bytes) == ([], 0)


def test_an_upload_that_fails_leaves_the_old_file_and_takes_no_room(server, make_volume):
    volume = make_volume(size_mib=1)
    volume.files.write("a", "old")
    before = volume.info().used_bytes
    with pytest.raises(OperationFailed, match="a: the volume is full"):
        volume.files.write("a", bytes(2 << 20))
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as client:
        head = f"PUT /v1/volumes/{volume.id}/files?path=a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n"
        client.sendall(f"{head}Authorization: Bearer {server.token}\r\n\r\na part".encode())
        until(lambda: volume.info().used_bytes > before + 4096)
        assert volume.files.read_text("a") == "old"
    until(lambda: volume.info().used_bytes == before)
    assert volume.files.read_text("a") == "old"


def test_a_folder_goes_in_and_comes_out_and_its_links_stay_inside(volume, tmp_path):
    (tmp_path / "outside").write_text("the host's")
    (source := tmp_path / "in/deep").mkdir(parents=True)
    (source / ("n" * 200)).write_text("text")
    (source / "near").symlink_to("n" * 200)
    (source / "far").symlink_to(tmp_path / "outside")
    (source / "up").symlink_to("../../../..")
    (source / "loop").symlink_to("loop")
    volume.files.upload(tmp_path / "in", "/there")
    assert volume.files.read_text("there/deep/up/there/deep/near") == "text"
    with pytest.raises(NotFound):
        volume.files.read_text("there/deep/far")
    with pytest.raises(InvalidRequest, match="Too many levels"):
        volume.files.read_text("there/deep/loop")
    volume.files.remove("there/deep/loop")
    assert volume.files.download("/there", tmp_path / "out") == ["deep/far", "deep/up"]
    assert (tmp_path / "out/deep/near").read_text() == "text"
    volume.files.write("there/deep/far", "the volume's")
    assert (tmp_path / "outside").read_text() == "the host's"


async def test_the_asynchronous_twin(server):
    volume = await AsyncVolume.create("asynchronous", url=server.url, token=server.token)
    await volume.files.write("a", iter([b"one", b"two"]))
    assert await volume.files.read_text("a") == "onetwo"
    await volume.delete()


def test_the_cli(server, tmp_path):
    def said(*words, **options):
        done = server.cli(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    assert said("volume", "create", "notes", "--size", "64M").startswith("vol_")
    said("volume", "put", "notes", "-", "/in", input=b"shout")
    said("run", "-v", "notes:/a:ro", "--volume", "notes:/b", "--", "sh", "-c", "tr a-z A-Z </a/in >/b/out; ! rm /a/in")
    assert said("volume", "get", "notes", "/out", "-") == "SHOUT"
    said("volume", "unlink", "notes", "/in")
    assert [each["path"] for each in json.loads(said("volume", "ls", "notes", "--json"))] == ["/out"]
    said("volume", "resize", "notes", "2G")
    assert next(line.split() for line in said("volume", "ls").splitlines() if line.startswith("notes"))[2] == "2.0G"
    assert b"NAME:/PATH" in server.cli("create", "-v", "notes").stderr
    said("volume", "rm", "notes")
    assert server.cli("volume", "rm", "notes").returncode == 1


def test_the_examples_in_the_docs_run(server):
    env = server.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    assert "\nHELLO\n" in subprocess.check_output(["bash", "-ec", *blocks("docs/volumes.md", "sh")], env=env, text=True)
    assert "UTC" in subprocess.check_output(
        [sys.executable, "-c", *blocks("docs/volumes.md", "python")], env=env, text=True
    )


def test_a_tenant_has_its_own_volumes_within_its_quota(server, volume):
    key = server.http.post("/v1/keys", json={"tenant": "volume-owners"}).json()
    place = {"url": server.url, "token": key["token"]}
    for reference in (volume.id, volume.name):
        with pytest.raises(NotFound):
            Volume.connect(reference, **place)
        with pytest.raises(NotFound):
            Sandbox.create(volumes={"/v": reference}, **place)
        foreign = {"Authorization": f"Bearer {key['token']}"}
        assert server.http.put(f"/v1/volumes/{reference}/files?path=a", headers=foreign).status_code == 404
    server.http.patch("/v1/tenants/volume-owners/quota", json={"volumes": 2, "volume_mib": 10}).raise_for_status()
    own = Volume.create(volume.name, size_mib=8, **place)
    for greedy in (lambda: own.resize(11), lambda: Volume.create("more", size_mib=3, **place)):
        with pytest.raises(PodbayError, match="volume_mib to 11"):
            greedy()
    Volume.create("more", size_mib=1, **place)
    with pytest.raises(PodbayError, match="volumes to 3"):
        Volume.create("yet-more", size_mib=1, **place)
    assert [each.name for each in Volume.list(**place)] == ["more", volume.name]
