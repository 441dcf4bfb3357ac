"""Captures are laid over the memory that the machine was restored from, and the result has to be the machine."""

import asyncio
import ctypes
import hashlib
import os
import shutil
import socket
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from podbay import ServiceUnavailable, wire
from podbay.linux import libc, sync_path
from podbay.machine import pages, tracker
from podbay.machine.cell import Cell
from podbay.machine.disk import copy_sparse
from podbay.machine.driver import MIB, Shape
from podbay.machine.vm import Vm
from tests.machine.test_vm import run, start

PROCESS_MADVISE, PAGE_OUT = 440, 21


class Copy:
    """A saved machine that captures keep up to date."""

    def __init__(self, vm, origin):
        self.vm, self.origin, self.folder = vm, origin, vm.machine.cell.folder / "copy"
        self.folder.mkdir()
        copy_sparse(origin.saved / "memory", self.folder / "memory")

    async def update(self, everything=False):
        """Returns how many bytes were captured."""
        await self.vm.machine.prepare_capture(everything=everything)
        await self.vm.freeze()
        state, changes = await self.vm.machine.capture(everything=everything)
        (self.folder / "state").write_bytes(state)
        copy_sparse(self.vm.machine.cell.folder / "disk", self.folder / "disk")
        assert changes.extents == sorted(changes.extents)
        with changes.file, (self.folder / "memory").open("r+b", buffering=0) as memory:
            for offset, length, position in changes.extents:
                assert offset % 4096 == length % 4096 == 0
                os.pwrite(memory.fileno(), os.pread(changes.file.fileno(), length, position), offset)
            assert self._stale(memory) == []
        await self.vm.thaw()
        return sum(extent.length for extent in changes.extents)

    def _stale(self, memory):
        """Where the copy differs from the frozen machine, going by the host's page tables and not by any tracking."""
        extents, file = pages.written(self.vm.machine.cell.pid, self.folder)
        with file:
            return [
                offset
                for offset, length, position in extents
                if os.pread(file.fileno(), length, position) != os.pread(memory.fileno(), length, offset)
            ]

    @asynccontextmanager
    async def restored(self):
        folder = self.folder.with_name("child")
        folder.mkdir()
        (self.folder / "state").chmod(0o600)
        child = await Vm.restore(self.origin.driver, folder, self.origin.blueprint, self.folder)
        shutil.rmtree(self.folder)
        try:
            yield child
        finally:
            await child.destroy()


@pytest.fixture
def copy(vm, origin):
    return Copy(vm, origin)


async def test_captures_add_up_to_the_machine_and_cost_only_what_changed(vm, origin, copy):
    await run(vm, "head -c 20M /dev/urandom > /dev/shm/first; setsid sleep 1001 > /dev/null 2>&1 &")
    assert await copy.update() > 20 * MIB
    await run(vm, "echo on disk > /second; cat /usr/bin/git > /dev/null")
    assert await copy.update() < 20 * MIB
    survey = "cksum /dev/shm/first /second /usr/bin/git; pidof sleep"
    expected = await run(vm, survey)
    async with copy.restored() as child:
        assert await run(child, survey) == expected
        assert await Copy(child, origin).update(everything=True) > 0


async def test_a_host_whose_kernel_cannot_track_writes_captures_all_the_same(vm, copy, monkeypatch):
    monkeypatch.setattr(tracker, "attach", lambda *_: False)
    for name in ("first", "second"):
        expected = await run(vm, f"head -c 2M /dev/urandom > /dev/shm/{name}; cksum /dev/shm/*")
        await copy.update()
    async with copy.restored() as child:
        assert await run(child, "cksum /dev/shm/*") == expected


async def test_a_page_that_the_host_has_evicted_is_captured_when_it_is_written(origin, tmp_path):
    # The kernel evicts on request only what no other process maps, so this VM gets a memory file of its own.
    (saved := tmp_path / "saved").mkdir()
    for name in ("memory", "state", "disk"):
        copy_sparse(origin.saved / name, saved / name)
    sync_path(saved / "memory")
    vm = await Vm.restore(origin.driver, tmp_path, origin.blueprint, saved)
    try:
        copy, pid = Copy(vm, origin), vm.machine.cell.pid
        await run(vm, "python3 -c 1")
        await copy.update()
        span = (ctypes.c_size_t * 2)(*pages._mappings(pid)[0][1:])
        handle = os.pidfd_open(pid)
        assert libc.syscall(PROCESS_MADVISE, handle, span, 1, PAGE_OUT, 0) == span[1]
        os.close(handle)
        await run(vm, "echo 3 > /proc/sys/vm/drop_caches; head -c 50M /dev/urandom > /dev/shm/noise")
        await copy.update()
    finally:
        await vm.destroy()


async def test_everything_makes_up_for_a_capture_that_was_lost(vm, origin, copy):
    expected = await run(vm, "head -c 5M /dev/urandom | tee /dev/shm/kept | cksum")
    await vm.freeze()
    (await vm.machine.capture(everything=False))[1].file.close()
    await vm.thaw()
    folder = vm.machine.cell.folder
    vm.release(ServiceUnavailable("its server has gone"))
    copy.vm = adopted = Vm(await origin.driver.adopt(Cell.find(folder)))
    try:
        await adopted.connect()
        assert 5 * MIB < await copy.update(everything=True) < 200 * MIB
    finally:
        await adopted.destroy()
        vm.machine.cell.ended.set_result("adopted")
    async with copy.restored() as child:
        assert await run(child, "cksum < /dev/shm/kept") == expected


async def test_frames_that_the_guest_has_not_read_yet_are_captured(vm, copy):
    door, loop = vm.machine.cell.doors[0], asyncio.get_running_loop()
    door.setblocking(False)
    script = "exec 3<> /dev/tcp/198.19.255.1/80; until test -e /go; do sleep 0.2; done; head -c 30000 <&3 | sha256sum"
    await run(vm, ["bash", "-c", f"({script}) > /answer 2>&1 &"])
    connection, _ = await loop.sock_accept(door)
    with connection:
        await copy.update()
        await loop.sock_sendall(connection, data := os.urandom(30000))
        await run(vm, "until ss -tn | grep -q 'ESTAB *30000'; do sleep 0.2; done")
        await copy.update()
        connection.shutdown(socket.SHUT_RDWR)
    async with copy.restored() as child:
        answer = await run(child, "touch /go; until test -s /answer; do sleep 0.2; done; cat /answer")
    assert answer.split()[0] == hashlib.sha256(data).hexdigest()


async def test_a_stream_loses_nothing_over_many_captures(vm):
    data, captures = os.urandom(3_000_000), 0
    with await start(vm, ["cat"], stdin=True) as stream:

        async def echo():
            return b"".join([piece async for piece in stream.data()])

        echoed = asyncio.ensure_future(echo())
        for offset in range(0, len(data), 100_000):
            sending = asyncio.ensure_future(stream.send_data(data[offset : offset + 100_000]))
            await asyncio.sleep(captures % 6 / 50)
            await vm.freeze()
            (await vm.machine.capture(everything=False))[1].file.close()
            await vm.thaw()
            await sending
            captures += 1
        await stream.send(wire.END)
        assert await echoed == data


async def test_a_folder_is_used_again_with_a_disk_that_has_grown(origin, tmp_path):
    larger = replace(origin.blueprint, shape=Shape(disk_mib=12288))
    vm = await Vm.restore(origin.driver, tmp_path, larger, origin.saved)
    try:
        await (copy := Copy(vm, origin)).update()
        await vm.destroy()
        vm = await Vm.restore(origin.driver, tmp_path, origin.blueprint, copy.folder)
        last = "dd if=/dev/vdb of=/dev/vdb bs=1M skip=12287 seek=12287 count=1 conv=fsync status=none"
        assert await run(vm, f"{last} && blockdev --getsize64 /dev/vdb") == f"{12288 * MIB}\n"
    finally:
        await vm.destroy()
