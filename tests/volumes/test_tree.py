"""The server's side of a volume, through the protocol and with no VM."""

import errno
import os
import shutil
import sqlite3
import stat
import struct
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podbay.errors import FailedPrecondition
from podbay.volumes.fuse import REPLY, Session
from podbay.volumes.index import ROOT
from podbay.volumes.tree import Tree
from tests.volumes.kernel import FORGET, FSYNC, LINK, MKNOD, RENAME, RMDIR, SYMLINK, UNLINK, Kernel, check_books

MIB = 1 << 20


@contextmanager
def new_tree():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "volume").mkdir()
        with closing(Tree(Path(folder, "volume"), MIB)) as tree:
            yield tree, Path(folder)


@pytest.fixture
def tree(tmp_path):
    with closing(Tree(tmp_path, MIB)) as opened:
        yield opened


@contextmanager
def failing(number):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == number


def succeeds(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True


def on_disk(root, verb, path, other, number, data):
    path, other = (os.path.join(root, *each) for each in (path, other))
    if verb in ("write", "append"):
        with open(path, "r+b") as file:
            file.seek(*((number,) if verb == "write" else (0, os.SEEK_END)))
            file.write(data)
    elif verb == "create":
        open(path, "x").close()
    else:
        getattr(os, verb)(path, *{"rename": [other], "link": [other], "truncate": [number]}.get(verb, []))


def in_volume(kernel, verb, path, other, number, data):
    parent, name = kernel.find(*path[:-1]), path[-1]
    match verb:
        case "create" | "mkdir":
            getattr(kernel, verb)(parent, name)
        case "unlink" | "rmdir":
            kernel.ask(UNLINK if verb == "unlink" else RMDIR, parent, name + b"\0")
        case "rename":
            kernel.ask(RENAME, parent, struct.pack("<Q", kernel.find(*other[:-1])) + name + b"\0" + other[-1] + b"\0")
        case "link":
            kernel.ask(LINK, kernel.find(*other[:-1]), struct.pack("<Q", kernel.find(*path)) + other[-1] + b"\0")
        case "truncate":
            kernel.truncate(kernel.find(*path), number)
        case _:
            kernel.write(kernel.find(*path), number, data, os.O_APPEND * (verb == "append"))


def disk_listing(folder):
    return {
        os.fsencode(each.name): disk_listing(each) if each.is_dir() else each.read_bytes() for each in folder.iterdir()
    }


def volume_listing(kernel, *path):
    return {
        name: volume_listing(kernel, *path, name) if kind == stat.S_IFDIR else kernel.read(kernel.find(*path, name))
        for name, _, kind in kernel.names(kernel.find(*path))[2:]
    }


_PATHS = st.lists(st.sampled_from([b"a", b"b", b"\xff"]), min_size=1, max_size=3)
_VERBS = st.sampled_from(["create", "mkdir", "unlink", "rmdir", "rename", "link", "truncate", "write", "append"])
_START = [("mkdir", [b"a"]), ("mkdir", [b"a", b"a"]), ("create", [b"b"]), ("create", [b"a", b"b"])]


@settings(max_examples=60)
@given(st.lists(st.tuples(_VERBS, _PATHS, _PATHS, st.integers(0, 9000), st.binary(min_size=1)), min_size=10))
def test_it_does_what_the_hosts_own_file_system_does(steps):
    with new_tree() as (tree, folder):
        (model := folder / "model").mkdir()
        kernel = Kernel(tree)
        for step in [(verb, path, path, 0, b"") for verb, path in _START] + steps:
            assert succeeds(in_volume, kernel, *step) == succeeds(on_disk, bytes(model), *step), step
        assert volume_listing(kernel) == disk_listing(model)
        check_books(tree)


_WORDS = st.sampled_from([0, 1, 2, 3, 4, 8, 0o104777, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1])
_PIECES = _WORDS.map(lambda word: word.to_bytes(8, "little")) | st.sampled_from([b"a\0", b"..\0", b"x/y\0", b"\0"])
_BODIES = st.lists(_PIECES | st.binary(max_size=9), max_size=14).map(b"".join)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 52), _WORDS, _BODIES), min_size=20))
def test_any_request_gets_an_answer_and_leaves_only_plain_private_files_on_the_host(requests):
    with new_tree() as (tree, folder):
        kernel = Kernel(tree)
        kernel.write(kernel.create(kernel.mkdir(ROOT, b"a"), b"a"), 0, b"text")
        for request in requests:
            succeeds(kernel.ask, *request)
        check_books(tree)
        assert os.listdir(folder) == ["volume"]
        for path in (folder / "volume/contents").iterdir():
            assert (path.name.isdigit(), path.lstat().st_mode) == (True, stat.S_IFREG | 0o600)
            assert path.lstat().st_size <= MIB


@pytest.mark.parametrize("name", [b"", b".", b"..", b"a/b", b"x" * 256])
def test_a_name_that_no_kernel_would_send_is_refused(tree, name):
    with failing(errno.ENAMETOOLONG if len(name) > 255 else errno.EINVAL):
        Kernel(tree).create(ROOT, name)
    assert tree.index.used == 0


@pytest.mark.parametrize("kind", [stat.S_IFCHR, stat.S_IFBLK, 0])
def test_a_device_cannot_be_made(tree, kind):
    with failing(errno.EPERM):
        Kernel(tree).ask(MKNOD, ROOT, struct.pack("<I12x", kind | 0o666) + b"device\0")


def test_read_only_holds_whatever_the_guest_has_mounted(tree):
    file = Kernel(tree).create(ROOT, b"a")
    kernel = Kernel(tree, read_only=True)
    for change in (
        lambda: kernel.write(file, 0, b"x"),
        lambda: kernel.truncate(file, 1),
        lambda: kernel.mkdir(ROOT, b"b"),
        lambda: kernel.ask(UNLINK, ROOT, b"a\0"),
        lambda: kernel.ask(SYMLINK, ROOT, b"b\0a\0"),
    ):
        with failing(errno.EROFS):
            change()
    assert kernel.read(file) == b""


def test_bytes_holes_and_empty_files_all_count_against_the_size(tree):
    kernel = Kernel(tree)
    file = kernel.create(ROOT, b"file")
    for grow in (lambda: kernel.write(file, MIB, b"x"), lambda: kernel.truncate(file, 2**64 - 1)):
        with failing(errno.ENOSPC):
            grow()
    assert sum(succeeds(kernel.create, ROOT, b"%d" % number) for number in range(2000)) == 1023
    kernel.ask(RENAME, ROOT, struct.pack("<Q", ROOT) + b"file\0renamed\0")
    check_books(tree)


def test_nothing_is_taken_when_the_host_is_down_to_its_reserve(tmp_path):
    with closing(Tree(tmp_path, MIB, reserve=2**62)) as tree, failing(errno.ENOSPC):
        Kernel(tree).create(ROOT, b"a")


def test_writing_and_removing_for_ever_takes_at_most_twice_the_size(tree, tmp_path):
    kernel = Kernel(tree)
    for _ in range(20):
        kernel.write(file := kernel.create(ROOT, b"a"), 0, bytes(MIB // 2))
        kernel.ask(UNLINK, ROOT, b"a\0")
        kernel.ask(FORGET, file)
        assert sum(path.stat().st_size for path in (tmp_path / "contents").iterdir()) <= 2 * MIB


def test_a_removed_file_lasts_while_its_remover_has_it_open(tree, tmp_path):
    kernel, other = Kernel(tree), Kernel(tree, "other")
    file = kernel.create(ROOT, b"a")
    kernel.ask(UNLINK, ROOT, b"a\0")
    other.ask(FORGET, file)
    tree.sweep(0)
    kernel.write(file, 0, b"still here")
    kernel.ask(FORGET, file)
    assert (tree.index.used, other.read(file)) == (0, b"still here")
    with failing(errno.ESTALE):
        other.write(file, 0, b"x")
    tree.sweep(0)
    with failing(errno.ESTALE):
        other.read(file)
    assert not os.listdir(tmp_path / "contents")


def test_a_listing_misses_nothing_while_its_entries_are_removed(tree):
    kernel, wanted = Kernel(tree), {b"%d" % number for number in range(100)}
    for name in wanted:
        kernel.create(ROOT, name)
    seen, position = [], 2
    while page := kernel.names(ROOT, position, 256):
        for name, _, _ in page:
            kernel.ask(UNLINK, ROOT, name + b"\0")
            seen.append(name)
        position = page[-1][1]
    assert sorted(seen) == sorted(wanted)


def test_after_a_death_a_resent_change_is_not_made_twice_and_a_half_made_one_shows_nothing(
    tree, tmp_path_factory, tmp_path
):
    kernel = Kernel(tree)
    kernel.write(file := kernel.create(ROOT, b"log"), 0, b"once\n", os.O_APPEND)
    shutil.copytree(tmp_path, left := tmp_path_factory.mktemp("left"), dirs_exist_ok=True)
    with (left / f"contents/{file}").open("ab") as contents:
        contents.write(b"never committed")
    (left / "contents/99").write_text("never committed")
    with closing(Tree(left, MIB)) as again:
        assert REPLY.unpack_from(Session(again, "guest", read_only=False).answer(kernel.last, resent=True))[1] == 0
        (later := Kernel(again)).truncate(file, 8)
        assert later.read(file) == b"once\n\0\0\0"
        assert os.listdir(left / "contents") == [str(file)]
        Session(again, "a fork", read_only=False).answer(kernel.last, resent=True)
        assert later.read(file).count(b"once") == 2


def test_what_was_synced_has_been_sent_to_the_disk_and_bytes_go_only_after_their_name(tree, monkeypatch):
    done, fsync, unlink = [], os.fsync, os.unlink
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), done.append(Path(f"/proc/self/fd/{fd}").resolve().name)))
    monkeypatch.setattr(os, "unlink", lambda path: (unlink(path), done.append("unlink")))
    kernel = Kernel(tree)
    kernel.write(file := kernel.create(ROOT, b"a"), 0, b"plain")
    assert done == []
    for sync in (lambda: kernel.ask(FSYNC, file), lambda: kernel.write(file, 0, b"synchronous", os.O_SYNC)):
        sync()
        assert done[:3] == [str(file), "contents", "index.db-wal"]
        done.clear()
    kernel.ask(UNLINK, ROOT, b"a\0")
    kernel.ask(FORGET, file)
    tree.sweep(0)
    assert done.index("index.db-wal") < done.index("unlink")


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "index.db")) as index:
        index.execute("PRAGMA user_version = 2")
    with pytest.raises(FailedPrecondition, match="later release"):
        Tree(tmp_path, MIB)
