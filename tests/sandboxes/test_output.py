import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from podbay.sandboxes.output import Output, Reader


def read_all(log, position=0):
    reader = Reader(log, position)
    return [chunk for batch in iter(reader.read, []) for chunk in batch]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.binary(min_size=1, max_size=60)), max_size=80), st.integers(0, 40))
def test_what_is_kept_is_the_newest_within_the_allowance_and_reads_from_any_position(writes, position):
    with tempfile.TemporaryDirectory() as folder:
        output, written = Output(Path(folder), 800), {"a": [], "b": []}
        logs = {name: output.log(name) for name in written}
        for name, data in writes:
            logs[name].append(3, data)
            written[name].append((len(written[name]) + 1, 3, data))
        assert sum(path.stat().st_size for path in Path(folder).iterdir()) <= 800
        for name, log in logs.items():
            log.close()
            kept = read_all(log)
            assert kept == written[name][len(written[name]) - len(kept) :]
            assert read_all(log, position) == [chunk for chunk in kept if chunk.number > position]
            assert read_all(Output(Path(folder), 800).log(name)) == kept


def test_a_chatty_command_does_not_push_out_a_quiet_one(tmp_path):
    output = Output(tmp_path, 8000)
    quiet, chatty = output.log("quiet"), output.log("chatty")
    quiet.append(3, b"kept")
    for _ in range(1000):
        chatty.append(3, bytes(100))
    assert [chunk.data for chunk in read_all(quiet)] == [b"kept"]


@given(st.integers(0, 44))
def test_a_chunk_that_was_half_written_is_asked_for_again(cut):
    with tempfile.TemporaryDirectory() as folder:
        log = Output(Path(folder), 8000).log("a")
        for data in (b"11", b"22", b"33"):
            log.append(3, data)
        log.close()
        path = Path(folder, "a.1")
        path.write_bytes(path.read_bytes()[:cut])
        log = Output(Path(folder), 8000).log("a")
        log.recover()
        for data in (b"11", b"22", b"33")[log.last :]:
            log.append(3, data)
        log.close()
        assert [chunk.data for chunk in read_all(log)] == [b"11", b"22", b"33"]
