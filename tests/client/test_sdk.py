import asyncio
import base64
import inspect
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import podbay
from podbay import AsyncSandbox, Sandbox, ServiceUnavailable, Unauthorized
from podbay.api.responses import frame
from podbay.client import sse


@pytest.mark.parametrize("name", ["Sandbox", "Process", "Files"])
def test_the_twins_have_the_same_methods(name):
    def methods(kind):
        return {name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")} - {"result"}

    assert methods(getattr(podbay, name)) == methods(getattr(podbay, f"Async{name}"))


async def test_the_async_sdk(server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_bytes(bytes(2_000_000))
    async with AsyncSandbox.create(url=server.url, token=server.token) as box:
        results = await asyncio.gather(*(box.run(f"echo {n}") for n in range(10)))
        assert [result.stdout for result in results] == [f"{n}\n" for n in range(10)]
        process = await box.start("cat")
        await process.feed("echoed")
        assert "".join([piece async for piece in process]) == "echoed"
        await box.files.upload(tmp_path / "in", "/data")
        async with await box.files.watch("/data") as changes:
            await box.files.write("/data/b", "text")
            assert (await anext(changes)).path == "/data/b"
        await box.files.download("/data", tmp_path / "out")
        await box.files.download("/data/b", tmp_path / "b")
        assert ((tmp_path / "out/a").stat().st_size, (tmp_path / "b").read_text()) == (2_000_000, "text")
    with pytest.raises(podbay.NotFound):
        await asyncio.create_task(AsyncSandbox.connect(box.id, url=server.url, token=server.token))


async def test_cancelling_a_run_kills_its_command(server, shared):
    box, started = await AsyncSandbox.connect(shared.id, url=server.url, token=server.token), asyncio.Event()
    running = asyncio.create_task(box.run("echo; sleep 3003", on_output=lambda _: started.set()))
    await started.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    # The blocking SDK works inside an event loop.
    assert shared.run(["pgrep", "-f", "sleep 3003"]).stdout == ""


def test_the_async_sdk_leaves_nothing_to_warn_about(server, shared):
    program = (
        f"import asyncio, podbay\nfor _ in 1, 2: print(asyncio.run(podbay.AsyncSandbox.connect({shared.id!r})).id)"
    )
    result = subprocess.run(
        [sys.executable, "-X", "dev", "-c", program], env=server.env, capture_output=True, text=True
    )
    assert result.stdout.split() == [shared.id] * 2
    assert "nclosed" not in result.stderr


def test_a_wrong_token_or_address_is_one_of_our_errors(server):
    with pytest.raises(Unauthorized):
        Sandbox.list(url=server.url, token="wrong")
    with pytest.raises(ServiceUnavailable, match="cannot reach the server"):
        Sandbox.list(url="http://127.0.0.1:1", token="any")


def test_the_sdk_is_typed(tmp_path):
    (tmp_path / "use.py").write_text(
        "from podbay import Sandbox\nwith Sandbox.create('base') as box:\n"
        "    reveal_type(box.run('x', timeout=1).stdout)\n    box.files.write('a', 1)\n    box.start('x', usr='a')\n"
    )
    said = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "use.py"], capture_output=True, text=True).stdout
    assert 'Revealed type is "' in said and 'str"' in said.splitlines()[0]
    assert "Found 2 errors" in said


def test_the_client_imports_neither_the_server_nor_asyncio():
    program = "import sys, podbay.cli.commands; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"asyncio", "aiohttp", "fastapi", "pydantic", "rich", "fcntl", "dataclasses"}


@given(st.lists(st.binary(max_size=40), max_size=8), st.lists(st.integers(0, 900)))
def test_events_survive_any_cuts(payloads, cuts):
    stream = b"".join(
        frame(b"stdout", n, json.dumps({"type": "stdout", "data_base64": base64.b64encode(data).decode()}).encode())
        + b": keep-alive\n\n"
        for n, data in enumerate(payloads)
    )
    parser, edges = sse.Parser(), [0, *sorted(cuts), None]
    found = [event for start, end in itertools.pairwise(edges) for event in parser.feed(stream[start:end])]
    assert [(event.id, event.data) for event in found] == list(enumerate(payloads))
