import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from podbay import BuildFailed, Sandbox, Secret, Template
from tests.rig import PATIENCE, require_programs, until
from tests.templates.registries import serving

DOCKERFILE = """
FROM scratch
COPY ld-musl-x86_64.so.1 /lib/
COPY service /opt/bin/
ENV GREETING=hello PATH=/opt/bin
USER 1234
WORKDIR /run/service
WORKDIR /srv
ENTRYPOINT ["service"]
"""
FACTS = "1234:0 /srv hello"


@pytest.fixture(scope="module")
def service(server, tmp_path_factory):
    """A program that is linked with musl, in an image with no shell. Returns the command that builds it."""
    require_programs(**{"musl-gcc": "musl-tools", "gcc": "gcc"})
    context = tmp_path_factory.mktemp("service")
    subprocess.run(["musl-gcc", "-w", Path(__file__).with_name("service.c"), "-o", context / "service"], check=True)
    shutil.copy("/lib/ld-musl-x86_64.so.1", context)
    (context / "Dockerfile").write_text(DOCKERFILE)
    words = (
        "template",
        "build",
        "team/service",
        context,
        "--memory",
        "256M",
        "--start",
        "--ready-port",
        8080,
        "--ready-path",
        "/",
    )
    done = server.cli(*words)
    assert done.returncode == 0 and b"  warming up\n" in done.stderr, done.stderr.decode()
    return words


def ask(server, box):
    return httpx.get(server.url, headers=box.ports.get(8080).headers, trust_env=False, timeout=PATIENCE).text


def test_an_application_is_serving_when_create_returns(server, service):
    with server.create("team/service") as one, server.create("team/service") as other:
        # The check was its first three requests, and each copy counts on from there.
        assert [ask(server, box) for box in (one, one, other)] == [f"{FACTS} 4", f"{FACTS} 5", f"{FACTS} 4"]
        assert one.info().resources["memory_mib"] == 256
        assert one.run(["service", "facts"]).stdout == f"{FACTS}\n"
        assert one.run(["service", "facts"], user="root", cwd="/", env={"GREETING": "hi"}).stdout == "0:0 / hi\n"
        assert one.run("true").exit_code == 127
        one.files.write("note", "relative")
        one.files.write("/etc/anywhere", "")
        assert (one.files.stat("/srv/note").owner_uid, one.files.stat("/run/service").owner_uid) == (1234, 1234)


def test_a_rebuild_with_nothing_changed_starts_no_vm(server, service):
    digest = Template.get("team/service", **server.reach).digest
    server.restart()
    with server.http.stream("GET", "/v1/events") as events:
        done = server.cli(*service)
        with server.create() as marker:
            first = next(line for line in events.iter_lines() if "sbx_" in line)
    assert marker.id in first and done.stdout.decode() == f"team/service@{digest}\n"
    assert b"warming up" not in done.stderr


def test_it_all_holds_after_a_restore_an_import_and_a_boot_even_once_the_template_is_gone(server, service, tmp_path):
    with server.create("team/service") as box:
        Template.delete("team/service", **server.reach)
        assert server.cli("prune").returncode == 0
        before = box.snapshot()
        box.files.write("note", "kept")
        assert [(each.path, each.change) for each in box.diff(before)] == [("/srv/note", "added")]
        box.suspend()
        assert (ask(server, box), box.run(["service", "facts"]).stdout) == (f"{FACTS} 4", f"{FACTS}\n")
        box.export(tmp_path / "exported")
    with Sandbox.load(tmp_path / "exported", **server.reach) as box:
        assert ask(server, box) == f"{FACTS} 5"
        box.stop()
        assert (box.run(["service", "facts"]).stdout, box.files.read_text("note")) == (f"{FACTS}\n", "kept")
        assert until(lambda: (answer := ask(server, box)).startswith(FACTS) and answer) == f"{FACTS} 1"


def test_a_start_command_that_fails_fails_the_build(server):
    before = server.images()
    with pytest.raises(BuildFailed, match="the start command exited with status 7\nno database"):
        server.build("unready", image="busybox", start="echo no database; exit 7", ready="false", memory_mib=256)
    until(lambda: server.images() <= before)


def test_steps_are_behind_the_gateway_and_secrets_are_in_no_layer(server, tls, tmp_path):
    seen = []

    def origin(request):
        seen.append((request.path, request.headers.get("Authorization")))
        return 200, {}, b"fetched\n"

    with serving(origin, tls) as port:
        one, two = (f"{name}.example.com:{port}" for name in ("one", "two"))
        Secret.set("deploy", "the-true-value", hosts=[one], **server.reach)
        dockerfile = f"""
            FROM base
            ADD https://{one}/added /
            RUN --mount=type=secret,id=deploy curl -sH "Authorization: $(cat /run/secrets/deploy)" https://{one}/run
            RUN echo $DEPLOY > /leaked; cat /added; ls /run/secrets 2>/dev/null; cut -c-13 /leaked
        """
        assert server.output(dockerfile, name="secretive", secrets=["deploy"]) == [
            "fetched",
            "fetched",
            "podbay-deploy",
        ]
        with pytest.raises(
            BuildFailed, match="status 6\nblocked two.example.com; to permit it: --allow two.example.com"
        ):
            server.build("trial", dockerfile=f"FROM base\nRUN curl -s https://{two}/refused", allow=[one])
    assert seen == [("/added", None), ("/run", "the-true-value")]
    layers = b"".join(path.read_bytes() for path in server.path.glob("builds/cache/*"))
    assert b"podbay-deploy-" in layers and b"the-true-value" not in layers
    # Nor is what a step was lent in order to use the network.
    lent = server.output("FROM busybox AS a\nRUN touch /x\nFROM busybox\nRUN --mount=from=a,target=/a ls -F /a/etc /a")
    assert lent == [
        "/a:",
        "bin@",
        "etc/",
        "home/",
        "root/",
        "tmp/",
        "usr/",
        "x",
        "",
        "/a/etc:",
        "group",
        "passwd",
        "profile",
        "resolv.conf@",
    ]
