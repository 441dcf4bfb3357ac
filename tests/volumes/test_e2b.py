"""E2B's own SDK, with its volumes on our server."""

import io
import json

import httpx
import pytest
from e2b import AsyncVolume, NotFoundException, Sandbox, Volume, VolumeException, VolumeFileType


@pytest.fixture(scope="module")
def variables(server):
    return json.loads(server.cli("env", "--json").stdout)


@pytest.fixture(autouse=True)
def pointed_at_the_server(server, variables, monkeypatch):
    assert variables["E2B_API_URL"] == variables["E2B_VOLUME_API_URL"] == server.url and variables["E2B_DOMAIN"]
    monkeypatch.delenv("E2B_DEBUG", raising=False)
    for name in (each for each in variables if each.startswith("E2B_")):
        monkeypatch.setenv(name, variables[name])


def test_volumes_and_their_content():
    volume = Volume.create("content")
    assert (volume.volume_id, "content") in [(each.volume_id, each.name) for each in Volume.list()]
    volume = Volume.connect(volume.volume_id)
    made = volume.write_file("/a.txt", "one")
    assert (made.name, made.path, made.type, made.size) == ("a.txt", "/a.txt", VolumeFileType.FILE, 3)
    assert (made.uid, made.gid, made.mode) == (1000, 1000, 0o666)
    with pytest.raises(VolumeException, match="409"):
        volume.write_file("/a.txt", "two")
    assert volume.write_file("/a.txt", io.BytesIO(b"three"), force=True, uid=0, mode=0o600).mode == 0o600
    assert volume.read_file("/a.txt") == b"".join(volume.read_file("/a.txt", format="stream")).decode() == "three"
    for missing in (
        volume.make_dir,
        volume.read_file,
        volume.list,
        volume.remove,
        lambda path: volume.write_file(path, ""),
    ):
        with pytest.raises(NotFoundException):
            missing("/no/such")
    assert volume.make_dir("/b/c", force=True, mode=0o750).type == VolumeFileType.DIRECTORY
    with pytest.raises(VolumeException, match="409"):
        volume.make_dir("/b")
    volume.update_metadata("/b/c", gid=7)
    assert (volume.get_info("/b/c").gid, volume.get_info("/b/c").mode) == (7, 0o750)
    assert [each.path for each in volume.list("/", depth=2)] == ["/a.txt", "/b", "/b/c"]
    volume.remove("/b")
    assert (volume.exists("/a.txt"), volume.exists("/b")) == (True, False)
    assert (Volume.destroy(volume.volume_id), Volume.destroy(volume.volume_id)) == (True, False)


async def test_the_asynchronous_client():
    volume = await AsyncVolume.create("e2b-asynchronous")
    await volume.write_file("/a", bytes(range(256)) * 9000)
    assert await volume.read_file("/a", format="bytes") == bytes(range(256)) * 9000
    assert await AsyncVolume.destroy(volume.volume_id)


def test_a_mount_is_the_default_users_to_write_to_and_lasts_through_a_pause():
    volume = Volume.create("mounted")
    volume.write_file("/in/a", "from the API", force=True)
    with Sandbox.create(volume_mounts={"/home/user/data": volume}) as sandbox:
        assert sandbox.get_info().volume_mounts == [{"name": "mounted", "path": "/home/user/data"}]
        sandbox.commands.run("cd data; echo , and more >> in/a; ln -s in/a link")
        sandbox.pause()
        assert sandbox.connect().files.read("data/link") == "from the API, and more\n"
    assert (volume.read_file("/link"), volume.get_info("/link").target) == ("from the API, and more\n", "in/a")
    assert Volume.destroy(volume.volume_id)


def test_a_token_opens_one_volume_for_as_long_as_its_key_lasts(server):
    key = server.http.post("/v1/keys", json={"tenant": "e2b-volumes"}).json()
    own, other = (Volume.create(name, api_key=key["token"]) for name in ("own", "other"))

    def status(volume, token):
        url, headers = f"{server.url}/volumecontent/{volume.volume_id}/dir?path=/", {"Authorization": f"Bearer {token}"}
        return httpx.get(url, headers=headers, trust_env=False).status_code

    assert status(own, own.token) == 200
    forged = f"operator.{own.token.partition('.')[2]}"
    assert [status(other, own.token), status(own, key["token"]), status(own, forged), status(own, ".")] == [401] * 4
    assert server.http.get("/v1/volumes", headers={"Authorization": f"Bearer {own.token}"}).status_code == 401
    server.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    assert status(own, own.token) == 401
