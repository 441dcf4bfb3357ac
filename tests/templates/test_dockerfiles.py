import gzip
import os
import re
import signal
import subprocess
from textwrap import dedent

import pytest

from podbay import BuildFailed, InvalidRequest, Template
from podbay.client import contexts
from tests.rig import until
from tests.templates.images import folder, member, tar


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (root / name).chmod(0o644)


def test_variables_users_folders_shells_and_heredocs(server):
    dockerfile = r"""
        # syntax=docker/dockerfile:1
        ARG BASE=busybox
        ARG OUTER=outer UNSEEN=unseen
        from --platform=$BUILDPLATFORM ${BASE}:latest
        ARG OUTER
        ARG GIVEN=default SHADOWED=argument
        ENV SHADOWED=variable PATH="/opt/tools:$PATH" \
            # a comment inside an instruction
            SPACED='a  $b'
        ENV OLD the old form
        LABEL a=b
        EXPOSE 80
        RUN echo "$OUTER,$UNSEEN,$GIVEN,$SHADOWED,$SPACED,$OLD,${PATH%%:*},$PWD"
        USER app
        WORKDIR /srv
        WORKDIR ${GIVEN}/inner
        RUN id; echo $HOME $PWD $(stat -c %U . ..) > /dev/stdout
        USER 0
        RUN ["echo", "$OUTER stays"]
        RUN <<EOF
        echo one $OUTER
        sleep 1000 &
        EOF
        RUN <<'PROGRAM'
        #!/usr/bin/awk -f
        BEGIN { print "by awk" }
        PROGRAM
        COPY <<EOF <<-"RAW" /notes/
        "$GIVEN" \$HOME
        EOF
        →$GIVEN
        →RAW
        SHELL ["/bin/sh", "-c", "echo shell; eval \"$0\""]
        RUN cat /notes/EOF /notes/RAW - <<END
        last $((1 << 2))
        END
    """
    text = "\ufeff" + dedent(dockerfile).lstrip().replace("\n", "\r\n").replace("→", "\t")
    assert server.output(text, arguments={"GIVEN": "given"}) == [
        "outer,,given,variable,a  $b,the old form,/opt/tools,/",
        "uid=500(app) gid=600(app) groups=50(staff),600(app)",
        "/home/app /srv/given/inner app app",
        "$OUTER stays",
        "one outer",
        "by awk",
        "shell",
        '"given" $HOME',
        "$GIVEN",
        "last 4",
    ]


def test_copy_add_stages_and_mounts(server, tmp_path):
    packed = gzip.compress(tar(folder("packed"), member("packed/inner", b"i", owner=(7, 8))))
    files = {"a.txt": "a", "b.txt": "b", "src/main.c": "", "src/deep/x.log": "", "src/keep.log": "", "odd name": ""}
    write(tmp_path, files | {"pack.tgz": packed, "private/key": "", "tools/hello": "#!/bin/sh\necho hello"})
    write(tmp_path, {".dockerignore": "\ufeff# rules\r\n**/*.log\r\n!src/keep.log\r\n/private/\r\n"})
    (tmp_path / "src/link").symlink_to("../a.txt")
    (tmp_path / "outside").symlink_to("/etc/passwd")
    dockerfile = """
        FROM no-such-image AS unused
        FROM busybox AS maker
        RUN mkdir -p /made/sub && echo m > /made/one && ln /made/one /made/sub/two && chown -R 9:9 /made
        FROM maker AS later
        RUN mv /made /moved
        FROM busybox
        WORKDIR /w
        COPY *.txt nothing-* texts/
        COPY --chown=app:staff src code
        COPY ["odd name", "src/link", "./"]
        COPY --chmod=755 tools/ /bin/
        COPY --parents --exclude=*.c src/ kept
        ADD pack.tgz a.txt added/
        COPY --from=later /moved staged
        RUN --mount=type=cache,target=/cache --mount=target=/context --mount=from=maker,source=/made/one,target=one \\
            touch /cache/c /context/c && cat one && ls -A /context | xargs && hello && stat -c %F /bin
        RUN ls /cache /context one 2>/dev/null; find . -mindepth 1 | sort | xargs -I{} stat -c '%n %u:%g %a %F' {}
        RUN stat -c %h staged/one
    """
    printed = [re.sub(r" regular (empty )?file", "", line) for line in server.output(dockerfile, tmp_path)]
    assert printed == [
        *("m", ".dockerignore a.txt b.txt c odd name outside pack.tgz src tools", "hello", "symbolic link"),
        "./added 0:0 755 directory",
        "./added/a.txt 0:0 644",
        "./added/packed 0:0 755 directory",
        "./added/packed/inner 7:8 644",
        "./code 500:50 755 directory",
        "./code/deep 500:50 755 directory",
        "./code/keep.log 500:50 644",
        "./code/link 500:50 777 symbolic link",
        "./code/main.c 500:50 644",
        "./kept 0:0 755 directory",
        "./kept/src 0:0 755 directory",
        "./kept/src/deep 0:0 755 directory",
        "./kept/src/keep.log 0:0 644",
        "./kept/src/link 0:0 777 symbolic link",
        "./link 0:0 644",
        "./odd name 0:0 644",
        "./staged 9:9 755 directory",
        "./staged/one 9:9 644",
        "./staged/sub 9:9 755 directory",
        "./staged/sub/two 9:9 644",
        "./texts 0:0 755 directory",
        "./texts/a.txt 0:0 644",
        "./texts/b.txt 0:0 644",
        "2",
    ]
    for source in ("private/key", "../" + tmp_path.name + "/a.txt", "outside/x"):
        with pytest.raises(BuildFailed, match=r"line 2: COPY .*: the context has no"):
            server.build("trial", tmp_path, dockerfile=f"FROM scratch\nCOPY {source} /")


def test_only_what_has_changed_is_run_again(server, tmp_path):
    def build(last, **options):
        dockerfile = (
            f"FROM busybox\nARG WORD\nRUN echo first $WORD\nCOPY used /\nRUN echo second $(cat /used)\nRUN {last}"
        )
        built, lines = server.build("cached", tmp_path, dockerfile=dockerfile, **options)
        return built.digest, [line.strip() for line in lines if re.match("  (first|second|third)", line)]

    write(tmp_path, {"used": "1", "unused": "1"})
    digest, printed = build("echo third")
    assert printed == ["first", "second 1", "third"]
    write(tmp_path, {"unused": "2"})
    os.utime(tmp_path / "used", (0, 0))
    assert build("echo third") == (digest, [])
    assert build("echo third again")[1] == ["third again"]
    write(tmp_path, {"used": "2"})
    changed, printed = build("echo third")
    assert printed == ["second 2", "third"] and changed != digest
    assert build("echo third", arguments={"WORD": "w"})[1] == ["first w", "second 2", "third"]
    assert build("echo third", cache=False)[1] == ["first", "second 2", "third"]


def test_a_change_that_keeps_a_files_size_and_time_is_seen(server, tmp_path, monkeypatch):
    def digest():
        return server.build("stamped", tmp_path)[0].digest

    write(tmp_path, {"Dockerfile": "FROM scratch\nCOPY file /", "file": "old"})
    os.utime(tmp_path / "file", (1, 1))
    stamp = until(lambda: contexts.of_context(tmp_path, None).stamp)
    before = digest()
    with monkeypatch.context() as patch:
        patch.delattr(contexts, "_digest")
        assert digest() == before
    write(tmp_path, {"file": "new"})
    os.utime(tmp_path / "file", (1, 1))
    assert until(lambda: contexts.of_context(tmp_path, None).stamp) != stamp and digest() != before


def test_a_failed_step_is_named_and_shows_its_output(server):
    dockerfile = b"FROM busybox\n\nRUN printf 'so far\\n\\033[31mred\\033]0;x\\n' && echo oops >&2 && exit 3"
    done = server.cli("template", "build", "broken", "-f", "-", input=dockerfile)
    assert (done.returncode, done.stdout) == (1, b"")
    assert re.search(
        rb"  so far\n  red]0;x\n  oops\npodbay: Dockerfile line 3: RUN printf .*: it exited with status 3", done.stderr
    )
    (build,) = Template.builds("broken", **server.reach)
    assert (build.state, build.failure["step"], build.failure["output"]) == ("failed", "3", "so far\nred]0;x\noops")
    assert b"  oops\n" in server.cli("template", "logs", build.id).stdout
    assert "broken" not in [each.name for each in Template.list(**server.reach)]
    assert server.sandboxes() == []


@pytest.mark.parametrize(
    ("dockerfile", "complaint"),
    [
        ("FROM scratch AS a\nCOPY --from=a / /", "line 2: COPY --from=a / /: the stages depend on each other"),
        ("FROM --platform=linux/arm64 busybox", "line 1: .* the platform linux/arm64 is not supported"),
        ("FROM scratch\nENV A=${B:?is needed}", "line 2: .* B: is needed"),
        ("FROM absent:1", "line 1: FROM absent:1: docker.io has no library/absent:1"),
        ("FROM scratch\nRUN --mount=type=secret,id=key,required true", "add --secret key"),
    ],
)
def test_what_cannot_be_built_is_named_with_its_line(server, dockerfile, complaint):
    with pytest.raises(BuildFailed, match=complaint):
        server.build("trial", dockerfile=dockerfile)


def test_a_bad_request_is_refused_before_any_build(server):
    for options, complaint in [
        ({"dockerfile": "FROM busybox\nONBUILD RUN x"}, "line 2: ONBUILD is not supported"),
        ({"dockerfile": "FROM busybox AS a", "target": "b"}, "no stage 'b'; it has a"),
        ({"dockerfile": "FROM busybox", "image": "busybox"}, "give one of"),
        ({"image": "Not/A Name"}, "is not an image's name"),
        ({"image": "busybox", "tags": ["a b"]}, "the tag 'a b'"),
        ({"image": "busybox", "ready_port": 80}, "needs a start command"),
    ]:
        with pytest.raises(InvalidRequest, match=complaint):
            server.build("refused", **options)
    assert "not a tar archive" in server.http.put("/v1/builds/uploads", content=b"nonsense" * 100).json()["message"]
    assert Template.builds("refused", **server.reach) == []


def test_the_log_streams_and_an_interrupt_cancels(server, tmp_path):
    write(tmp_path, {"Dockerfile": "FROM busybox\nRUN echo under way; sleep 1000"})
    with server.spawn("template", "build", "endless", tmp_path, stderr=subprocess.PIPE) as building:
        assert b"  under way\n" in building.stderr
        assert [each.metadata["template"] for each in server.sandboxes()] == ["endless"]
        building.send_signal(signal.SIGINT)
    (build,) = Template.builds("endless", **server.reach)
    assert (building.returncode, build.failure, server.sandboxes()) == (130, {"message": "the build was cancelled"}, [])


def test_a_build_that_its_server_died_under_has_failed_and_keeps_its_finished_steps(server):
    order = {"name": "orphan", "dockerfile": "FROM busybox\nRUN echo kept > /kept\nRUN echo waiting; sleep 1000"}
    path = f"/v1/builds/{server.http.post('/v1/builds', json=order).json()['id']}"
    with server.http.stream("GET", f"{path}/events") as events:
        assert any('"  waiting"' in line for line in events.iter_lines())
    server.restart()
    assert "the server stopped" in server.http.get(path).json()["failure"]["message"]
    until(lambda: not server.sandboxes())
    assert server.build("orphan", dockerfile="FROM busybox\nRUN echo kept > /kept")[1].count("  cached") == 1
