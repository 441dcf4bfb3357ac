import hashlib
import os
import random

import pytest

from podbay import Conflict, Forbidden, InvalidRequest, NotFound, PodbayError


@pytest.fixture
def folder(request):
    return f"/tmp/{os.urandom(6).hex()}"


@pytest.mark.parametrize("size", [0, 1, 128 * 1024, 5_000_001])
def test_bytes_go_in_and_out_exactly(shared, folder, size):
    data, path = random.Random(size).randbytes(size), f"{folder}/deep/a b&c%20é?.bin"
    shared.files.write(path, data)
    assert shared.run(["sha256sum", path]).stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert shared.files.read_bytes(path) == data
    assert shared.files.read_bytes(path, offset=1, length=3) == data[1:4]


def test_stat_list_move_and_remove(shared, folder):
    files = shared.files
    files.write(f"{folder}/b/inner", "one", mode=0o600)
    files.write(f"{folder}/b/inner", "two", append=True)
    files.mkdir(f"{folder}/a")
    shared.run(f"ln -s b/inner {folder}/c; touch {folder}/$'d\\xff'", check=True)
    entry = files.stat(f"{folder}/b/inner")
    assert (entry.name, entry.file_type, entry.size_bytes, entry.mode) == ("inner", "file", 6, 0o600)
    assert [(each.name, each.symlink_target) for each in files.list(folder, depth=2)] == [
        ("a", None),
        ("b", None),
        ("inner", None),
        ("c", "b/inner"),
        ("d?", None),
    ]
    files.move(f"{folder}/b", f"/dev/shm{folder}/moved")
    assert files.read_text(f"/dev/shm{folder}/moved/inner") == "onetwo"
    with pytest.raises(Conflict, match="not empty"):
        files.remove(folder, recursive=False)
    files.remove(folder)
    assert not files.exists(folder)


def test_rewriting_keeps_the_owner_the_mode_and_links(shared, folder):
    shared.run(f"mkdir {folder}; cd {folder}; touch a h; chown user a; chmod 751 a; ln -s a s; ln h h2", check=True)
    shared.files.write(f"{folder}/s", "through")
    shared.files.write(f"{folder}/h", "both")
    assert shared.run("stat -c '%U %a' a; cat a h2", cwd=folder).stdout == "user 751\nthroughboth"


def test_files_of_the_kernel_are_read_and_written(box):
    box.files.write("/proc/sys/kernel/domainname", "example")
    assert box.files.read_text("/proc/sys/kernel/domainname") == "example\n"


def test_an_upload_that_breaks_off_leaves_the_old_file(shared, folder):
    def broken():
        yield bytes(3_000_000)
        raise ZeroDivisionError

    shared.files.write(f"{folder}/a", "old")
    with pytest.raises(ZeroDivisionError):
        shared.files.write(f"{folder}/a", broken())
    shared.run('until test "$(ls -A)" = a; do sleep 0.1; done', cwd=folder, timeout=60, check=True)
    assert shared.files.read_text(f"{folder}/a") == "old"


def test_a_user_owns_what_it_writes_and_has_only_its_own_rights(shared):
    shared.files.write("notes/a", "x", user="user")
    assert shared.run("stat -c %U /home/user/notes /home/user/notes/a").stdout == "user\nuser\n"
    with pytest.raises(Forbidden, match="/etc/shadow: Permission denied"):
        shared.files.read_bytes("/etc/shadow", user="user")
    with pytest.raises(Forbidden):
        shared.files.write("/etc/passwd", "", user="user")
    assert shared.files.read_text("/home/user/notes/a") == "x"


def test_errors_name_the_path(shared, folder):
    shared.run(f"mkdir {folder}; mkfifo {folder}/pipe", check=True)
    with pytest.raises(NotFound, match="/missing: No such file"):
        shared.files.read_bytes("/missing")
    for path, message in [
        ("/etc", "Is a directory"),
        (f"{folder}/pipe", "Not a regular"),
        ("/etc/passwd/x", "Not a dir"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            shared.files.read_bytes(path)
        with pytest.raises(InvalidRequest, match=message):
            shared.files.write(path, bytes(3_000_000))


def test_watch(shared, folder):
    shared.files.mkdir(folder)
    with shared.files.watch(folder, recursive=True) as changes:
        shared.run("mkdir -p a/b; echo x > a/b/f", cwd=folder)
        assert (f"{folder}/a/b/f", "created") in changes
        shared.files.write(f"{folder}/uploaded", "x")
        assert (f"{folder}/uploaded", "modified") in changes
        shared.run("chmod 600 a/b/f; mv a/b/f a/g; rm a/g", cwd=folder)
        expected = [("a/b/f", "chmod"), ("a/b/f", "renamed"), ("a/g", "created"), ("a/g", "removed")]
        assert [next(changes) for _ in expected] == [(f"{folder}/{path}", kind) for path, kind in expected]


def survey(root):
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode, int(path.stat().st_mtime))
        for path in root.rglob("*")
    }


def test_a_folder_goes_in_and_comes_back_the_same(shared, folder, tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / ("long" * 50) / ".hidden").mkdir(parents=True)
    for number in range(100):
        (source / ("long" * 50) / f"é {number}\n").write_bytes(random.Random(number).randbytes(number * 300))
    (source / os.fsdecode(b"latin-\xe9")).write_text("x")
    (source / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (source / "run.sh").chmod(0o755)
    (source / "empty/link").symlink_to("../run.sh")
    (source / "hard").hardlink_to(source / "run.sh")
    shared.files.upload(source, folder, user="user")
    assert shared.run("empty/link; stat -c %U hard", cwd=folder).stdout == "ran\nuser\n"
    assert shared.files.download(folder, tmp_path / "back") == []
    assert survey(tmp_path / "back") == survey(source)


def test_links_out_of_a_downloaded_folder_and_devices_are_left_out(shared, folder, tmp_path):
    shared.run(
        f"mkdir {folder}; cd {folder}; ln -s /etc/passwd a; ln -s ../up b; mknod c c 1 3; touch d; chmod 6777 d",
        check=True,
    )
    assert sorted(shared.files.download(folder, tmp_path)) == ["./a", "./b", "./c"]
    assert [(path.name, path.stat().st_mode & 0o7777) for path in tmp_path.iterdir()] == [("d", 0o755)]


def test_a_folder_that_cannot_be_read_whole_is_an_error(shared, tmp_path):
    with pytest.raises(PodbayError, match="broke off"):
        shared.files.download("/etc/sudoers.d", tmp_path, user="user")
