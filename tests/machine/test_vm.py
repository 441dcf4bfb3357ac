import asyncio
import hashlib
import os
import random
import time
from pathlib import Path

from podbay import wire
from podbay.machine.vm import Vm


async def start(vm, command, **options):
    stream = await vm.channel.open("run", id=os.urandom(4).hex(), command=command, env={}, **options)
    await stream.note()
    return stream


async def run(vm, command):
    with await start(vm, command) as stream:
        return b"".join([data async for data in stream.data()]).decode()


async def test_the_guest_has_a_kernel_of_its_own(vm):
    assert await run(vm, "cat /proc/cmdline") != Path("/proc/cmdline").read_text()
    assert await run(vm, "cat /proc/1/comm") == "podbay-agent\n"


async def test_a_frozen_guest_does_not_run_and_wakes_with_the_right_time(vm):
    await vm.freeze()
    answer = asyncio.ensure_future(run(vm, "true"))
    assert not (await asyncio.wait([answer], timeout=3))[0]
    await vm.thaw()
    await answer
    before = time.time()
    assert before - 1 < float(await run(vm, "date +%s.%N")) < time.time() + 1


async def test_streams_lose_nothing_when_the_connection_is_cut_again_and_again(vm):
    data, dice = random.Random(1).randbytes(6_000_000), random.Random(2)
    with await start(vm, ["cat"], stdin=True) as stream:

        async def send():
            await stream.send_data(data)
            await stream.send(wire.END)

        sending, echoed, cuts = asyncio.ensure_future(send()), hashlib.sha256(), 0
        async for piece in stream.data():
            echoed.update(piece)
            if cuts < 25 and dice.random() < 0.5:
                cuts += 1
                await vm.connect()
        await sending
    assert cuts > 10
    assert echoed.digest() == hashlib.sha256(data).digest()


async def test_a_host_that_died_mid_frame_does_not_wedge_the_agent(vm):
    vm.channel.write(wire.encode(wire.DATA, 99, 1, bytes(100_000))[:50])
    await asyncio.sleep(0)
    await vm.connect()
    assert await run(vm, "echo fine") == "fine\n"


async def test_closing_a_stream_ends_its_command(vm):
    (await start(vm, "sleep 1001 & sleep 1001")).close()
    assert await run(vm, "while pgrep -f 'sleep 100[1]' >/dev/null; do sleep 0.05; done; echo gone") == "gone\n"


async def test_a_new_servers_first_call_does_not_get_an_old_calls_answer(vm):
    old = await start(vm, "echo old")
    await old.receive()
    vm.channel.disconnect()
    successor = Vm(vm.machine)
    answer = asyncio.ensure_future(run(successor, "echo new"))
    await asyncio.sleep(0)
    await successor.connect()
    assert await answer == "new\n"
    successor.channel.disconnect()
