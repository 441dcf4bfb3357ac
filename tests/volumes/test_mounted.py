"""What programs in a sandbox see of a volume."""

import hashlib
import os
import stat

import pytest

from podbay import Conflict
from tests.rig import until

_CALLS = """
import errno, mmap, os, sqlite3, tempfile
os.mkdir("/v/calls"); os.chdir("/v/calls")
with tempfile.TemporaryFile(dir=".") as nameless:
    nameless.write(b"kept"); nameless.seek(0); assert nameless.read() == b"kept"
with open("mapped", "w+b") as file:
    os.posix_fallocate(file.fileno(), 0, 8192)
    with mmap.mmap(file.fileno(), 0) as memory:
        memory[5000:5002] = b"hi"
os.utime("mapped", ns=(1, -1_500_000_001)); assert os.stat("mapped").st_mtime_ns == -1_500_000_001
os.link("mapped", "linked"); assert os.stat("mapped").st_nlink == 2
with sqlite3.connect("db") as db:
    db.execute("create table t (a)"); db.execute("insert into t values (1)")
for number in range(150):
    os.symlink("x", f"{number:0100}")
assert len(os.listdir()) == 153
"""


def said(box, command, **options):
    return box.run(command, check=True, **options).stdout


def test_ordinary_programs_work_on_it(pair):
    volume, one, other = pair
    said(one, ["python3", "-c", _CALLS])
    assert volume.files.read_bytes("calls/linked") == bytes(5000) + b"hi" + bytes(3190)
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first"
    said(one, f"git init -q --template= /v/git; cd /v/git; cp /usr/bin/echo .; git add echo; {commit}")
    assert said(other, "cd /v/git && git fsck && ./echo runs") == "runs\n"


def test_large_files_pass_each_way_whole(pair):
    volume, one, other = pair
    data = os.urandom(5_000_001)
    volume.files.write("large/in", data)
    said(one, "dd if=/v/large/in of=/v/large/out bs=3M")
    assert volume.files.read_bytes("large/out") == data
    one.files.write("/v/large/by-agent", data)
    assert [each.size_bytes for each in other.files.list("/v/large")] == [len(data)] * 3
    assert said(other, "sha256sum < /v/large/by-agent").split()[0] == hashlib.sha256(data).hexdigest()


def test_an_open_sees_all_that_was_written_before_it(pair):
    volume, one, other = pair
    said(one, "mkdir /v/seen; ! ls /v/seen/a")
    for text in ("first", "other", "a longer one", ""):
        said(other, f"printf '{text}' > /v/seen/a; touch -d @0 /v/seen/a")
        assert said(one, "cat /v/seen/a /ro/seen/a") == text * 2
    waiter = one.start("exec 3</v/seen/a; cat <&3; echo open; until read -u 3 line; do sleep 0.2; done; echo $line")
    next(iter(waiter))
    volume.files.write("seen/a", "later\n", append=True)
    assert waiter.wait().stdout.endswith("later\n")
    volume.files.remove("seen")
    volume.files.write("seen/a", "anew")
    assert said(one, "cat /v/seen/a") == "anew"


def test_two_writers_lose_no_appended_line_and_only_one_wins_a_name(pair):
    volume, *boxes = pair
    said(boxes[0], "mkdir /v/two")
    script = """cd /v/two; read go; for n in $(seq 40); do
        printf '%s %s %0500d\\n' $HOSTNAME $n 0 >> log; if mkdir $n 2>/dev/null; then echo $n; fi; done"""
    writers = [box.start(script) for box in boxes]
    for writer in writers:
        writer.write("go\n")
    won = [int(word) for writer in writers for word in writer.wait(check=True).stdout.split()]
    assert sorted(won) == [*range(1, 41)]
    lines = volume.files.read_text("two/log").splitlines()
    assert len(set(lines)) == len(lines) == 80
    assert {line.split()[2] for line in lines} == {"0" * 500}


def test_owners_and_modes_hold_in_guests_and_mean_nothing_on_the_host(server, pair):
    volume, one, other = pair
    said(one, "mkdir /v/own; cd /v/own; cp /usr/bin/id .; chmod 4755 id; ln -s /etc/passwd link; mkfifo pipe")
    said(one, "cd /v/own; echo secret > private; chown 12:34 private; chmod 600 private; ! mknod null c 1 3")
    assert said(other, "stat -c '%u %g %a' /v/own/private /v/own/id") == "12 34 600\n0 0 4755\n"
    assert said(other, "! cat /v/own/private && touch /v/mine && /v/own/id -u", user="user") == "1000\n"
    assert volume.files.stat("mine").owner_uid == 1000
    assert volume.files.stat("own/link").symlink_target == "/etc/passwd"
    for path in (server.path / "volumes" / volume.id / "contents").iterdir():
        if status := path.exists() and path.stat():
            assert (status.st_mode, status.st_uid) == (stat.S_IFREG | 0o600, os.getuid())


def test_root_in_the_guest_cannot_write_to_a_read_only_mount(pair):
    volume, one, _ = pair
    assert (
        "Read-only" in one.run("/run/podbay/bin/busybox mount -o remount,rw volume /ro && touch /ro/forbidden").stderr
    )
    assert " rw," in said(one, "grep ' /ro ' /proc/mounts")
    assert not volume.files.exists("forbidden")


def test_a_full_volume_refuses_until_there_is_room_and_cannot_be_deleted_while_mounted(server, make_volume):
    volume = make_volume(size_mib=4)
    with server.create(volumes={"/v": volume}) as box:
        assert "No space left" in box.run("dd if=/dev/zero of=/v/a bs=1M count=9").stderr
        assert said(box, "df -m --output=size,avail /v").split()[2:] == ["4", "1"]
        said(box, "rm /v/a; dd if=/dev/zero of=/v/b bs=1M count=3")
        volume.resize(8)
        said(box, "cp /v/b /v/c; exec 3</v/c; rm /v/c; sleep 999 >/dev/null 2>&1 &")
        assert volume.info().used_bytes > 6 << 20
        assert box.info().volume_mounts == [
            {"volume_id": volume.id, "name": volume.name, "path": "/v", "read_only": False}
        ]
        with pytest.raises(Conflict, match=box.id):
            volume.delete()
    assert volume.info().used_bytes == (3 << 20) + 1024
    until(lambda: len(os.listdir(server.path / "volumes" / volume.id / "contents")) == 1)
    volume.delete()
