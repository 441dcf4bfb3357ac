"""Rebuilding a template, and starting sandboxes from a large one."""

import hashlib
import os
import random
import tempfile
import time
from pathlib import Path

from bench.core import NO_POOL, REST, stocked
from bench.report import line, timed, times
from tests.templates.workbench import workbench

DOCKERFILE = "FROM base\nWORKDIR /app\nCOPY src src\nRUN sleep 10 && ls -R src > listing\nRUN echo {} > version\n"
FILES, FILE_BYTES = 2000, 32 * 1024


def labelled(server, pool):
    with server.create() as box:
        print(f"  runtime {box.runtime}, pool {pool}")


def cli(server, *words):
    done = server.cli(*words)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def hash_context(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                hashlib.sha256(file.read())


def rebuild(runs):
    with workbench(NO_POOL) as server, tempfile.TemporaryDirectory() as folder:
        labelled(server, "off")
        for number in range(FILES):
            (path := Path(folder, "src", str(number % 50), str(number))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(random.Random(number).randbytes(FILE_BYTES))
        logs = []

        def build(version):
            if version is not None:
                Path(folder, "Dockerfile").write_text(DOCKERFILE.format(version))
            return timed(lambda: logs.append(cli(server, "template", "build", "app", folder)))

        times("the first build", first := [build(0)])
        floor, unchanged, touched = [], [], []
        for _ in range(min(runs, 30)):
            floor.append(timed(hash_context, folder) + timed(cli, server, "ls"))
            unchanged.append(build(None))
        touched += [build(0) for _ in unchanged]
        assert all(log.count("  cached") == 4 and "booting" not in log for log in logs[1:])
        times(f"hashing {FILES} files of {FILE_BYTES // 1024} KiB in this process, and `podbay ls`", floor)
        times("a rebuild with nothing changed", unchanged, against=floor, at_most=1)
        times("  the same after a file was touched, so that all are hashed", touched, against=floor)
        changed = [build(version) for version in range(1, min(runs, 3) + 1)]
        times("a rebuild with the last step changed, and the boot that saves it", changed, against=first)
        ran = max(4 - log.count("  cached") for log in logs[-len(changed) :])
        line("  steps that it ran", f"{ran} of 4", ran, at_most=1)


def large(runs):
    with workbench(NO_POOL) as server:
        filling = "FROM base\nRUN for n in $(seq 16); do yes $n | head -c 104M > /opt/$n; done"
        times("building a template of 2 GiB", [timed(lambda: server.build("large", dockerfile=filling, prepare=True))])
        assert server.http.get("/v1/templates/large").json()["size_bytes"] >= 2**31
        labelled(server, "off")
        _creates(server, min(runs, 30), lambda: None)
        (config := server.path / "config.toml").write_text(config.read_text().replace(NO_POOL, ""))
        server.restart()
        labelled(server, "on")
        cli(server, "template", "prepare", "large")
        _creates(server, min(runs, 30), lambda: (stocked(server, 8), time.sleep(REST)))


def _creates(server, runs, before):
    """Each is timed to the end of its first command."""
    samples = {"base": [], "large": []}
    for _ in range(runs):
        for template, own in samples.items():
            before()
            started = time.perf_counter()
            with server.create(template) as box:
                box.run(["true"], check=True)
                own.append(time.perf_counter() - started)
    times("create from base, and run `true`", samples["base"])
    times("create from the 2 GiB template, and run `true`", samples["large"], against=samples["base"], at_most=1.2)


PARTS = [rebuild, large]
