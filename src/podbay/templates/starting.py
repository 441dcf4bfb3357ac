"""A template's start command, and the wait until it is ready."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress

from podbay import wire
from podbay.errors import OperationFailed, PodbayError
from podbay.machine.channel import Stream, outcome
from podbay.machine.vm import Vm
from podbay.templates.images import Command, Ready, Start

Listener = Callable[[bytes], None]

_POLL_SECONDS = 0.25
# With no check, this is long enough to see a command that cannot start at all.
_UNCHECKED_SECONDS = 2
_ANSWER_SECONDS = 30


async def _open(vm: Vm, command: Command, env: dict[str, str], **options: object) -> Stream:
    return await vm.channel.open("run", id=os.urandom(8).hex(), command=command, env=env, **options)


async def _status(stream: Stream, listener: Listener) -> object:
    while (frame := await stream.receive()).kind != wire.END:
        if frame.kind != wire.NOTE:
            listener(frame.payload)
    return outcome(frame).get("code")


async def launch(vm: Vm, command: Command, env: dict[str, str], user: str | None = None) -> None:
    with await _open(vm, command, env, user=user, lasting=True) as stream:
        await stream.note()


async def run(vm: Vm, start: Start, env: dict[str, str], listener: Listener) -> None:
    """It may end, if it has put a server in the background, but only with success."""

    async def follow() -> None:
        with await _open(vm, start.command, env, lasting=True) as stream:
            started.set()
            if status := await _status(stream, listener):
                raise OperationFailed(f"the start command exited with status {str(status)[:10]}")

    async def poll() -> None:
        await started.wait()
        if not start.ready:
            return await asyncio.sleep(_UNCHECKED_SECONDS)
        while not await _is_ready(vm, start.ready, env, said):
            await asyncio.sleep(_POLL_SECONDS)
        return None

    started, said = asyncio.Event(), bytearray()
    following, polling = tasks = asyncio.create_task(follow()), asyncio.create_task(poll())
    try:
        async with asyncio.timeout(start.timeout):
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if following.done():
                following.result()
            await polling
    except TimeoutError:
        listener(b"\n" + said)
        raise OperationFailed(f"the start command was not ready within {start.timeout:g} seconds") from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _is_ready(vm: Vm, ready: Ready, env: dict[str, str], said: bytearray) -> bool:
    """`said` is left with the last of what the check printed."""
    if ready.command:
        with await _open(vm, ready.command, env) as stream:
            output = bytearray()
            status = await _status(stream, lambda data: output.extend(data[: 4096 - len(output)]))
            said[:] = output
            return status == 0
    with suppress(PodbayError, TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await _answers(vm, ready, said)
    if vm.failure:
        raise OperationFailed(f"the machine ended while its start command ran: {vm.failure}")
    return False


async def _answers(vm: Vm, ready: Ready, said: bytearray) -> bool:
    with await vm.channel.open("connect", address=ready.port, loopback=True) as stream:
        await stream.note()
        if not ready.path:
            return True
        request = f"GET {ready.path} HTTP/1.1\r\nHost: localhost:{ready.port}\r\nConnection: close\r\n\r\n"
        await stream.send_data(request.encode())
        head = b""
        while len(head) < 12 and (frame := await stream.receive()).kind == wire.DATA:
            head += frame.payload
    said[:] = head[:200].partition(b"\r")[0]
    found = re.match(rb"HTTP/\d\.\d (\d{3})", head)
    return found is not None and (int(found[1]) == ready.status if ready.status else int(found[1]) < 400)
