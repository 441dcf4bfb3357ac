import base64
import gzip
import json
import struct
import tarfile

import pytest

from podbay import BuildFailed, Template
from tests.templates.images import Image, busybox, folder, hard_link, link, member, tar
from tests.templates.registries import LOGIN, Registry, serving, with_tokens

_NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0).decode()


def marked(word):
    return Image(busybox(), tar(member("mark", word.encode())), Env=[f"MARK={word}"])


def mark_of(server, name):
    (printed,) = server.output(f"FROM {name}\nRUN echo $MARK $(cat /mark)", name="reader")
    return printed


def test_whiteouts_links_attributes_and_owners(server, registry):
    lower = tar(
        folder("t"),
        *(folder(f"t/{name}") for name in ("opaque", "gone", "again", "late", "target")),
        *(member(f"t/{name}/old") for name in ("opaque", "gone", "again", "late")),
        folder("t/private", 0o2750, owner=(5, 6)),
        member("t/removed"),
        member("t/replaced"),
        member("t/first", b"shared", owner=(100000, 100001), mode=0o4755),
        hard_link("t/second", "t/first"),
        member("t/capable", mode=0o755, xattrs={"security.capability": _NET_RAW, "user.note": "kept"}),
        member("t/pipe", kind=tarfile.FIFOTYPE),
        link("t/way", "/t/target"),
    )
    tidy = tar(
        *map(folder, ["./t", "./t/opaque", "./t/replaced"]),
        *map(member, ["./t/.wh.removed", "./t/.wh.gone", "./t/opaque/.wh..wh..opq", "./t/opaque/new"]),
    )
    leaning = tar(
        member("t/private/added", owner=(5, 6), mode=0o4711, xattrs={"security.capability": _NET_RAW}),
        hard_link("t/third", "t/private/added"),
        hard_link("t/linked", "t/capable"),
        *map(member, ["t/way/through", "../../t/climbed", "t/late/new", "t/late/.wh..wh..opq"]),
    )
    remade = tar(folder("t"), member("t/.wh.again"), folder("t/again"), member("t/again/new"))
    registry.push("library/layered:1", Image(tar(), busybox(), lower, tidy, leaning, remade))
    survey = """
import os, stat
for top, folders, files in sorted(os.walk("/i/t")):
    for path in sorted(f"{top}/{name}" for name in folders + files):
        s, names = os.lstat(path), sorted(os.listxattr(path, follow_symlinks=False))
        print(path[5:], stat.filemode(s.st_mode), s.st_uid, s.st_gid, *[s.st_nlink] * os.path.isfile(path), *names)
print(os.getxattr("/i/t/capable", "user.note"), os.stat("/i/t/first").st_mtime)
"""
    printed = server.output(f"FROM base\nRUN --mount=from=layered:1,target=/i python3 -S <<EOF{survey}EOF")
    assert printed == [
        *["applying a layer file by file, since it leans on those below it"] * 2,
        "again drwxr-xr-x 0 0",
        "capable -rwxr-xr-x 0 0 2 security.capability user.note",
        "climbed -rw-r--r-- 0 0 1",
        "first -rwsr-xr-x 100000 100001 2",
        "late drwxr-xr-x 0 0",
        "linked -rwxr-xr-x 0 0 2 security.capability user.note",
        "opaque drwxr-xr-x 0 0",
        "pipe prw-r--r-- 0 0",
        "private drwxr-s--- 5 6",
        "replaced drwxr-xr-x 0 0",
        "second -rwsr-xr-x 100000 100001 2",
        "target drwxr-xr-x 0 0",
        "third -rws--x--x 5 6 2 security.capability",
        "way lrwxrwxrwx 0 0",
        "again/new -rw-r--r-- 0 0 1",
        "late/new -rw-r--r-- 0 0 1",
        "opaque/new -rw-r--r-- 0 0 1",
        "private/added -rws--x--x 5 6 2 security.capability",
        "target/through -rw-r--r-- 0 0 1",
        "b'kept' 1600000000.0",
    ]


def test_a_tag_is_followed_and_an_index_is_searched_for_this_platform(server, registry):
    registry.push("team/app:v1", Image(tar(), architecture="arm64"), first := marked("first"))
    digest = server.build("pulled", image="team/app:v1")[0].digest
    assert mark_of(server, "pulled") == "first first"
    registry.push("team/app:v1", marked("second"))
    moved, lines = server.build("pulled", image=f"{registry.host}/team/app:v1")
    assert moved.digest != digest and sum("pulling" in line for line in lines) == 1
    assert server.build("pulled", image=f"team/app@{first.descriptor['digest']}")[0].digest == digest
    registry.push("team/app:arm", Image(tar(), architecture="arm64"))
    with pytest.raises(BuildFailed, match="it is for linux/arm64"):
        server.build("pulled", image="team/app:arm")


def test_a_registry_that_needs_a_login(server, storage, tmp_path):
    with Registry(storage, locked=True) as locked:
        words = ("template", "build", "private", "--no-prepare", "--image", image := f"{locked.host}/library/busybox")
        server.env["DOCKER_CONFIG"] = str(tmp_path)
        assert (
            f"needs a login, or has no image library/busybox; give one with --login USER@{locked.host}"
            in server.cli(*words).stderr.decode()
        )
        assert b"refuses the login" in server.cli(*words, "--login", f"alice@{locked.host}", input=b"wrong").stderr
        digest = server.cli(*words, "--login", f"alice@{locked.host}", input=b"open sesame\r\n").stdout
        assert digest.startswith(b"private@sha256:")
        stored = {"auths": {f"http://{locked.host}/v1/": {"auth": base64.b64encode(":".join(LOGIN).encode()).decode()}}}
        (tmp_path / "config.json").write_text(json.dumps(stored))
        assert server.cli(*words).stdout == digest
    assert "using the image that was pulled before" in server.build("private", image=image)[1][1]
    kept = [*server.path.glob("podbay.db*"), *server.path.glob("builds/logs/*"), server.path / "server.log"]
    assert not any(b"open sesame" in path.read_bytes() for path in kept)


def test_tokens_redirects_and_a_layer_that_is_not_what_was_promised(server, registry, tls):
    registry.push("team/far:1", marked("far"))
    seen, spoil = [], [b"x"]

    def blobs(request):
        seen.append(request.headers.get("Authorization"))
        data = registry.http.get(request.path.removeprefix("/v2")).content
        return 200, {}, data if data.startswith(b"{") or not spoil else data[:-1] + spoil.pop()

    with serving(blobs, tls) as far, serving(with_tokens(registry, f"https://two.example.com:{far}"), tls) as port:
        options = {"image": f"one.example.com:{port}/team/far:1", "logins": {f"one.example.com:{port}": LOGIN}}
        with pytest.raises(BuildFailed, match="does not match its digest"):
            server.build("far", **options)
        server.build("far", **options)
    assert set(seen) == {None}


def test_a_registry_cannot_lead_the_server_to_a_closed_address(server, registry, tls):
    reached = []
    with serving(lambda request: reached.append(request.path) or (404, {}, b"")) as inner:
        with serving(with_tokens(registry, f"http://localhost:{inner}"), tls) as port:
            host = f"one.example.com:{port}"
            with pytest.raises(BuildFailed, match=r"localhost is at a closed address \(loopback\)"):
                server.build("far", image=f"{host}/library/busybox", logins={host: LOGIN})
        key = server.http.post("/v1/keys", json={"tenant": "visitor"}).json()["token"]
        with pytest.raises(BuildFailed, match="127.0.0.1 is at a closed address"):
            Template.build("far", image=f"127.0.0.1:{inner}/app", url=server.url, token=key)
    assert reached == []


def test_a_layout_and_a_saved_file(server, tmp_path):
    marked("one").write_layout(tmp_path / "layout", "v1")
    marked("two").write_layout(tmp_path / "layout", "v2")
    with pytest.raises(BuildFailed, match="name one of the images in it: v1, v2"):
        server.build("laid", image=tmp_path / "layout")
    server.build("laid", image=f"oci:{tmp_path}/layout:v2")
    assert mark_of(server, "laid") == "two two"
    (tmp_path / "saved.tar.gz").write_bytes(gzip.compress(marked("three").saved(), 1))
    server.build("saved", image=str(tmp_path / "saved.tar.gz"))
    assert mark_of(server, "saved") == "three three"
    (tmp_path / "bad.tar").write_bytes(Image(b"not an archive" * 100).saved())
    with pytest.raises(BuildFailed, match="the layer is not a tar archive"):
        server.build("bad", image=tmp_path / "bad.tar")
