import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import InvalidRequest, settings, units


def load(tmp_path, text, **environment):
    (tmp_path / "config.toml").write_bytes(text.encode())
    return settings.load(tmp_path, environment)


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    loaded = load(tmp_path, '\ufeffRuntime = " QEMU-Emulated"\r\nidle-exit="2 m"\r\n[ Pool ]\r\n  size=1\r\n')
    assert (loaded.runtime, loaded.idle_exit, loaded.pool.size) == ("qemu-emulated", 120, 1)


def test_a_variable_beats_the_file(tmp_path):
    assert load(tmp_path, "[pool]\nsize = 1", PODBAY_POOL_SIZE="7").pool.size == 7


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        ("[pool]\nsiez = 1", {}, "unknown setting 'pool.siez'; the nearest is 'pool.size'"),
        ("[pol]\nsize = 1", {}, "the nearest is 'pool.size'"),
        ("lisen = 'a:1'", {}, "the nearest is 'listen'"),
        ("listen = 'nowhere'", {}, "listen: expected HOST:PORT"),
        ("listen = ", {}, "config.toml: .*line 1|end of document"),
        ("", {"PODBAY_POOL_SIZE": "-1"}, "PODBAY_POOL_SIZE: .*greater than or equal to 0"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, environment, message):
    with pytest.raises(InvalidRequest, match=message):
        load(tmp_path, text, **environment)


@pytest.mark.parametrize(("text", "expected"), [("30s", 30), ("1.5m", 90), ("2H", 7200), ("7d", 604800), (0.25, 0.25)])
def test_durations(text, expected):
    assert units.seconds(text) == expected


@given(st.text() | st.floats() | st.booleans())
def test_anything_is_a_positive_duration_or_a_value_error(value):
    try:
        assert 0 < units.seconds(value) < 1e8
    except ValueError as error:
        assert "not a duration" in str(error)


@pytest.mark.parametrize(("text", "expected"), [("512", 512), ("512M", 512), ("1.5g", 1536), ("2 GiB", 2048)])
def test_sizes(text, expected):
    assert units.mebibytes(text) == expected
