from pathlib import Path

import pytest

from podbay import FailedPrecondition
from podbay.machine.firecracker_release import URL, Release, Source, download, kept, obtain, parse_version
from tests.releases import archive, published


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


async def test_the_program_is_taken_from_an_archive_whose_checksum_matches():
    with published(archive(b"the program")) as site:
        assert await download(Source(**site)) == b"the program"


async def test_an_archive_with_another_checksum_is_refused_and_nothing_is_kept(origin, tmp_path):
    with published(archive(b"tampered")) as site, pytest.raises(FailedPrecondition, match="refused: its SHA-256 is"):
        await obtain(tmp_path, Source(url=site["url"]), origin.driver.jail)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size] == []
    with pytest.raises(FailedPrecondition, match="has not been set up"):
        kept(tmp_path, "")


@pytest.mark.parametrize(
    ("content", "suffix", "reason"),
    [
        (archive(b"", "release-v1/jailer"), "", "holds no Firecracker"),
        (b"text", "", "not an archive"),
        (b"", "x", "404"),
    ],
    ids=["another program", "no archive", "missing"],
)
async def test_a_download_that_is_no_release_says_so(content, suffix, reason):
    with published(content) as site, pytest.raises(FailedPrecondition, match=reason):
        await download(Source(url=site["url"] + suffix, sha256=site["sha256"]))


async def test_the_operators_copy_has_to_exist_and_be_firecracker(origin, tmp_path):
    jail = origin.driver.jail
    for path, reason in (
        (tmp_path / "absent", "cannot be read"),
        (jail.kit.root / "usr/bin/busybox", "is not Firecracker"),
    ):
        with pytest.raises(FailedPrecondition, match=reason):
            await obtain(tmp_path, Source(path=str(path)), jail)


def test_releases_with_faults_that_matter_are_known_and_the_pinned_one_is_not_among_them():
    versions = ["1.11.0", "1.12.1", "1.14.1", "1.14.2", "1.15.1", "1.16.1", "1.16.2", URL]
    assert [each for each in versions if Release(Path(), parse_version(each)).fault] == ["1.11.0", "1.14.1", "1.16.1"]
