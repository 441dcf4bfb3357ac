import io
import re
import shlex
import subprocess
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import InvalidRequest
from podbay.builder import oci, uploads
from podbay.builder.logs import Log
from podbay.client import contexts
from podbay.dockerfile import words
from podbay.dockerfile.context import Context, Entry, fingerprint
from podbay.dockerfile.parser import parse
from podbay.dockerfile.patterns import Ignored
from tests.templates.images import member, tar

VARIABLES = {"A": "one.two.three", "EMPTY": ""}
_NAMES = st.sampled_from(["A", "EMPTY", "UNSET"])
_PLAIN = st.text("onetw.*", max_size=3)
_SUBSTITUTIONS = st.one_of(
    _NAMES.map("${{{}}}".format),
    st.builds("${{{}{}{}}}".format, _NAMES, st.sampled_from([":-", "-", ":+", "+", "#", "##", "%", "%%"]), _PLAIN),
    st.builds("${{A{}{}/{}}}".format, st.sampled_from(["/", "//"]), st.text("oe.*?", min_size=1, max_size=3), _PLAIN),
    st.sampled_from(["-", "\\$A", "$A.", '\\"']),
)
_QUOTED = st.builds("{0}{1}{0}".format, st.sampled_from(["", '"', "'"]), st.lists(_SUBSTITUTIONS).map("".join))


@given(st.lists(st.lists(_QUOTED, max_size=3).map("".join), min_size=10, max_size=10))
def test_words_expand_as_in_bash(texts):
    script = "".join(f'word={text}; echo "$word"\n' for text in texts)
    expected = subprocess.check_output(["bash", "-c", script], env=VARIABLES, text=True).splitlines()
    assert [words.Expander()(text, VARIABLES) for text in texts] == expected


@given(st.lists(st.text("ab '\"$\\", min_size=1), max_size=5))
def test_quoted_words_come_back_as_they_were(given_words):
    assert [words.Expander()(word, {}) for word in words.split(shlex.join(given_words))] == given_words


_PIECES = [
    "FROM a",
    "RUN",
    "COPY",
    "ENV",
    "<<E",
    "E",
    "--mount=",
    "\\",
    '"',
    "'",
    "${",
    "}",
    "[",
    "]",
    "#",
    "=",
    " ",
    "\n",
]


@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=2).filter(lambda text: "\r" not in text)).map("".join))
def test_any_text_is_parsed_or_refused_and_line_ends_change_nothing(text):
    def outcome(form):
        try:
            return parse(form)
        except InvalidRequest as error:
            return error.message

    assert outcome(text := f"FROM a\n{text}") == outcome("\ufeff" + text.replace("\n", "\r\n"))
    with suppress(InvalidRequest):
        assert isinstance(words.Expander()(text, VARIABLES), str)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ONBUILD RUN x", "ONBUILD is not supported"),
        ("RNU x", "'RNU' is not an instruction"),
        ("RUN --mount=type=ssh git pull", "RUN --mount=type=ssh is not supported"),
        ("RUN --security=insecure x", "RUN --security is not supported"),
        ("ADD https://example.com/a.git#main /a", "ADD of a git repository is not supported"),
        ("COPY a", "COPY needs a source and a destination"),
        ("RUN cat <<END\nno end", "no line ends the here-document END"),
        ("SHELL bash -c", "write it as SHELL"),
        ("ENV A=1 B", "write it as ENV"),
        ("FROM b AS First", "an earlier stage is named first too"),
        ("WORKDIR", "WORKDIR needs an argument"),
    ],
)
def test_what_is_unsupported_is_named_with_its_line(line, complaint):
    with pytest.raises(InvalidRequest, match=f"^Dockerfile line 5: {re.escape(complaint)}"):
        parse(f"FROM a AS first\nRUN a \\\n  b\n\n{line}")


@pytest.mark.parametrize("text", ["$V$V", "${V//a/aa}", "${V##*b}a$V"])
def test_variables_cannot_grow_without_end(text):
    expand, value = words.Expander(), "a"
    with pytest.raises(InvalidRequest, match="too much text"):
        for _ in range(30):
            value = expand(text, {"V": value})


def test_wildcards_cannot_follow_links_without_end():
    with pytest.raises(InvalidRequest, match="paths to look at"):
        Context(Entry(str(number), "link", 0, ".") for number in range(1000)).matches("*/*/*/*")


def test_another_escape_character():
    parsed = parse('# escape=`\nFROM a\nCOPY a\\b `\n  "c `"d"')
    found = words.split(parsed.stages[0].instructions[0].text, parsed.escape)
    assert [words.Expander(parsed.escape)(word, {}) for word in found] == ["a\\b", 'c "d']


@pytest.mark.parametrize(
    ("rules", "ignored", "kept"),
    [
        ("*.md", "a.md a.md/b", "docs/a.md a.mdx"),
        ("*/temp*", "a/temp.txt a/temp/b", "temp a/b/temp"),
        ("**/*.go", "a.go a/b/c.go", "a.got"),
        ("**.log", "a.log a/b.log", "log"),
        ("a/**", "a/b a/b/c", "a b/a"),
        ("a/**/z", "a/z a/b/c/z", "z a/b"),
        ("/./a/../b/ temp? [^x]y \\*", "b/c tempa ay *", "a temp xy z"),
        ("*.md !README*.md README-secret.md", "a.md README-secret.md", "README.md"),
        ("* !src src/*.o", "a src/a.o", "src src/a.c"),
    ],
)
def test_ignore_rules(rules, ignored, kept):
    assert [path for path in f"{ignored} {kept}".split() if path in Ignored(rules.split())] == ignored.split()


def test_links_in_a_context_never_lead_out_of_it():
    links = {"up": "../../d", "absolute": "/d/f", "loop": "loop", "host": "/etc/passwd"}
    context = Context([Entry("d/f", "file", 0, ""), *(Entry(name, "link", 0, to) for name, to in links.items())])
    assert [context.find(path).path for path in ("up/f", "absolute", "../d/./f")] == ["d/f"] * 3
    assert [context.find(path) for path in ("loop", "host")] == [None, None]
    assert context.matches("[du]*/?") == ["d/f", "up/f"]


def test_the_client_and_the_server_agree_on_a_contexts_id(tmp_path):
    (context := tmp_path / "context" / "left/out").mkdir(parents=True)
    for name in ("spared", "not", "long" * 50, "caf\udce9"):
        (context / name).write_text("x" * len(name))
    (context / "link").symlink_to("nowhere" * 30)
    (context.parents[1] / ".dockerignore").write_text("left\n!left/out/*\nleft/out/not")
    bundle = contexts.of_context(context.parents[1], None)
    (tmp_path / "sent").write_bytes(b"".join(bundle.pack()))
    entries = uploads.index(tmp_path / "sent")
    assert fingerprint(entries) == bundle.identify()
    assert {entry.path[9:] for entry in entries[1:]} == {"spared", "long" * 50, "caf\udce9", "link"}


@given(st.integers(0, 3000), st.binary(min_size=1, max_size=4))
def test_a_damaged_archive_is_read_or_refused(tmp_path_factory, position, noise):
    data = io.BytesIO(tar(member("a" * 200, b"one"), member("b", b"two" * 300)))
    data.seek(position)
    data.write(noise)
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(data.getvalue()[: position * 3])
    with suppress(tarfile.TarError, ValueError):
        assert all(entry.offset + entry.size <= path.stat().st_size for entry in uploads.index(path))


def test_image_names():
    digest = "sha256:" + "0" * 64
    assert oci.parse_name("ubuntu:22.04") == ("docker.io", "library/ubuntu", "22.04")
    assert oci.parse_name("index.docker.io/a/b") == ("docker.io", "a/b", "latest")
    assert oci.parse_name(f"localhost:5000/a:1@{digest}") == ("localhost:5000", "a", digest)
    for text in ("a/../b", "a?b", "user@example.com/a", "A", "a" * 900 + "!"):
        with pytest.raises(InvalidRequest):
            oci.parse_name(text)


def test_a_flood_of_output_is_cut_but_its_end_is_kept():
    log = Log()
    log.output("y\n" * 150_000 + "10%\r100%\r\n" + "x" * 10_000)
    log.flush()
    assert len(log.lines) <= 100_500 and "left out" in log.lines[-1].text
    assert [line[:4] for line in log.tail][-5:] == ["y", "100%", "xxxx", "xxxx", "xxxx"]
