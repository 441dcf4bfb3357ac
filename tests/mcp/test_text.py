"""Excerpts, pages and edits, without a server."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import InvalidRequest
from podbay.mcp import images, text
from podbay.mcp.excerpts import Excerpt, listing, readable

prose = st.text("ab é€😀\n", max_size=300)
GAP = re.compile(r"\n?\[(\d+) bytes left out@(\d+)\]\n?")


def excerpt_of(data, cuts, *arguments, **options):
    excerpt = Excerpt(*arguments, **options)
    for start, end in pairwise([0, *sorted(cuts), None]):
        excerpt.add(data[start:end])
    return excerpt.text(lambda position: f"@{position}")


@given(prose, st.lists(st.integers(0, 600), max_size=6), st.integers(24, 200))
def test_an_excerpt_is_the_two_ends_in_whole_characters_and_counts_the_rest(whole, cuts, budget):
    data = whole.encode()
    said = excerpt_of(data, cuts, budget)
    if len(data) <= budget:
        assert said == whole
        return
    _, missing, position, _ = GAP.split(said)
    head, tail = data[: int(position)], data[int(position) + int(missing) :]
    assert len(head + tail) <= budget
    assert GAP.sub("", said).replace("\n", "") == (head.decode() + tail.decode()).replace("\n", "")


@given(prose, st.integers(8, 100))
def test_following_the_hints_reads_everything_once(whole, budget):
    data, start, read = whole.encode(), 0, ""
    while gap := GAP.search(said := excerpt_of(data, [], budget, start, ending=False)):
        assert int(gap[2]) > start
        read, start = read + GAP.sub("", said), int(gap[2])
    assert (read + said).replace("\n", "") == whole.replace("\n", "")


def test_output_reads_as_it_would_look():
    assert (
        readable(b"\x1b[1;31mred\x1b[0m\r\n1%\r50%\r100%\n\x1b]0;title\x07\x00\xffend\t.") == "red\n100%\n\ufffdend\t."
    )


def test_a_listing_is_cut_between_lines_and_a_name_stays_on_one():
    assert listing(["a\nb", "c", "d" * 10, "e"], 10) == "a\\nb\nc\n[and 2 more]"


@given(st.lists(st.text("ab é", max_size=9), min_size=1, max_size=40), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_pages_give_every_line_once_whatever_the_endings(lines, ending, bom):
    data, first, read = ("\ufeff" * bom + "".join(line + ending for line in lines)).encode(), 1, []
    while True:
        page = text.page(data, first, None, 60)
        read += re.findall(r"^(\d+)\t(.*)$", page, re.MULTILINE)
        if not (more := re.search(r"line=(\d+)", page)):
            break
        first = int(more[1])
    assert read == [(str(number), line) for number, line in enumerate(lines, 1)]


def test_a_long_line_is_cut_and_a_missing_one_is_explained():
    assert text.page(b"x" * 1000, 1, None, 400) == f"1\t{'x' * 100} [900 more characters]"
    assert text.page(b"a\nb\nc", 2, 1, 400) == "2\tb\n[the file has 3 lines; read on with line=3]"
    assert text.page(b"", 1, None, 400) == "[the file has 0 lines]"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"caf\xe9 a.*", "a.*", r"\1", b"caf\xe9 \\1"),
    ],
)
def test_an_edit_changes_nothing_else(before, old, new, after):
    assert text.replace(before, old, new, everywhere=False) == (after, 1)


@pytest.mark.parametrize(("old", "why"), [("", "empty"), ("b", "not in"), ("aa", "more than once")])
def test_an_edit_has_to_name_one_place(old, why):
    with pytest.raises(InvalidRequest, match=why):
        text.replace(b"aaa", old, "x", everywhere=False)


@pytest.mark.parametrize("form", ["é", "AAAA", "A", 5, None])
def test_what_only_claims_to_be_an_image_is_not_passed_on(form):
    assert images.among({"image/png": form}) is None
