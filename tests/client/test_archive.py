"""A folder from a guest cannot write outside its destination."""

import io
import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podbay import OperationFailed
from podbay.client import archive

KINDS = [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
paths = st.lists(st.sampled_from(["a", "b", "..", ".", "OUT", "canary", "mine"]), min_size=1, max_size=3).map("/".join)


def tar(members):
    blocks = b""
    for kind, name, link in members:
        member = tarfile.TarInfo(name)
        member.type, member.linkname, member.mode, member.size = kind, link, 0o4777, kind == tarfile.REGTYPE
        blocks += member.tobuf(tarfile.GNU_FORMAT) + b"x".ljust(512, b"\0") * member.size
    return io.BytesIO(blocks + bytes(1024))


@settings(max_examples=600)
@given(st.lists(st.tuples(st.sampled_from(KINDS), paths, paths), max_size=5))
def test_no_archive_touches_or_points_at_anything_outside(members):
    with tempfile.TemporaryDirectory() as name:
        outside, target = Path(name).resolve(), Path(name).resolve() / "target"
        target.mkdir()
        (outside / "canary").write_text("untouched")
        (target / "mine").symlink_to(outside)
        before = (outside / "canary").stat()
        with suppress(OperationFailed, OSError):
            archive.unpack(
                tar([(kind, *(each.replace("OUT", name) for each in rest)) for kind, *rest in members]), target
            )
        assert sorted(os.listdir(outside)) == ["canary", "target"]
        assert (outside / "canary").stat() == before
        for folder, folders, files in os.walk(target):
            for path in {Path(folder, each) for each in folders + files} - {target / "mine"}:
                assert Path(os.path.realpath(path)).is_relative_to(target)
                assert not path.lstat().st_mode & 0o4000


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.GNUTYPE_SPARSE])
def test_a_header_that_claims_terabytes_is_refused_unread(tmp_path, kind):
    member = tarfile.TarInfo("a")
    member.type, member.size = kind, 2**40
    with pytest.raises(OperationFailed, match="a size or a type"):
        archive.unpack(io.BytesIO(member.tobuf(tarfile.GNU_FORMAT)), tmp_path)


def test_an_archive_that_is_cut_short_replaces_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OperationFailed):
        archive.unpack(io.BytesIO(tar([(tarfile.REGTYPE, "a", "")]).read(512)), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
