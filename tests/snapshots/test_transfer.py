import json
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from podbay import InvalidRequest, Sandbox
from podbay.snapshots import transfer
from tests.rig import Server
from tests.snapshots.counter import count, start_counter
from tests.snapshots.test_library import ABOUT


@pytest.fixture(scope="module")
def exported(server, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "sandbox"
    with server.create(env={"A": "1"}, allow=["example.com"]) as box:
        start_counter(box)
        count(box, 5)
        assert server.cli("export", box.id, path).returncode == 0
    return path


def test_a_sandbox_moves_to_another_installation_with_its_processes(exported):
    other = Server("[pool]\nsize = 0")
    with other, Sandbox.load(exported, name="moved", url=other.url, token=other.token) as box:
        assert (count(box, 1), box.run("echo $A").stdout) == ((6, 6), "1\n")
        assert (box.info().notice, box.info().network["allow"]) == (None, [])
        box.suspend()
        assert count(box) == (6, 6)


def test_where_its_memory_cannot_be_loaded_its_files_come_back_and_the_user_is_told(server, exported, tmp_path):
    with (
        zstandard.open(exported) as source,
        zstandard.open(tmp_path / "foreign", "wb", zstandard.ZstdCompressor(-5)) as target,
    ):
        head = source.read(65536)
        magic, label, rest = head.split(b"\n", 2)
        label = json.loads(label)
        label["about"]["hardware"] = "another"
        target.write(b"\n".join([magic, json.dumps(label).encode(), rest]))
        while data := source.read(2**20):
            target.write(data)
    result = server.cli("import", tmp_path / "foreign")
    assert b"its files are back, but its processes are not: it was saved on another kind" in result.stderr
    with server.connect(result.stdout.decode().strip()) as box:
        assert box.files.read_text("/count") == "5\n"


@given(st.integers(0, 2000), st.sampled_from(["cut", "flip", "keep"]))
def test_a_file_that_is_cut_or_changed_is_refused(position, damage):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "out").mkdir()
        for part in transfer.PARTS:
            (folder / part).write_text(part * 50)
        data = bytearray(b"".join(transfer.write(ABOUT, {part: folder / part for part in transfer.PARTS})))
        position %= len(data)
        data[position] ^= 0x21 * (damage == "flip")
        (folder / "file").write_bytes(data[:position] if damage == "cut" else data)
        try:
            assert transfer.read(folder / "file", folder / "out", 0) == ABOUT
        except InvalidRequest:
            assert damage != "keep"
        else:
            for part in transfer.PARTS:
                with (folder / "out" / part).open("rb") as unpacked:
                    assert unpacked.read(1000).rstrip(b"\0") == part.encode() * 50
