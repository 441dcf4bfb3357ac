"""The driver for Firecracker."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from podbay import linux
from podbay.errors import InvalidRequest, OperationFailed
from podbay.machine import cpu, disk, pages
from podbay.machine.cell import Cell
from podbay.machine.driver import KERNEL_OPTIONS, MIB, Blueprint, Changes, Driver, Extent, Machine, Shape
from podbay.machine.firecracker_api import API, VSOCK, dial_agent, request
from podbay.machine.firecracker_release import INSIDE, Release, Version, parse_version
from podbay.machine.jail import Jail, Plan
from podbay.machine.launcher import SCRATCH, TAP
from podbay.machine.scratch import Scratch
from podbay.machine.threads import in_thread

_MOST_VCPUS = 32
_STATE_SIZES = range(1, 10 * MIB)
_PATIENCE = 120
_DISK, _MODULES, _MEMORY = "/vm/disk", "/vm/modules", pages.MEMORY
# Firecracker takes a reset from the keyboard controller as a clean end, and a triple fault as its own failure.
_KERNEL_OPTIONS = f"{KERNEL_OPTIONS} reboot=k podbay_port=vsock"
# Nested virtualization would open much more of the host's KVM to the guest, and snapshots do not hold its state.
_HIDDEN_FEATURES = {"vmx": ("0x1", 5), "svm": ("0x80000001", 2)}


class FirecrackerMachine(Machine):
    def __init__(self, cell: Cell, scratch: Scratch, version: Version, memory_size: int) -> None:
        super().__init__(cell)
        self.scratch, self._version, self._memory_size = scratch, version, memory_size
        self._frames_at_capture = 0

    async def dial(self) -> socket.socket:
        return await dial_agent(self.scratch)

    async def freeze(self) -> None:
        await request(self.scratch, "PATCH", "/vm", {"state": "Paused"})

    async def thaw(self) -> None:
        await request(self.scratch, "PATCH", "/vm", {"state": "Resumed"})

    async def save(self) -> None:
        # A booted machine's memory began as zeros, so its changes are all of it, and the file stays sparse.
        state, memory = await self._snapshot()
        with memory:
            (self.cell.folder / "state").write_bytes(state)
            await in_thread(disk.copy_sparse, Path(f"/proc/self/fd/{memory.fileno()}"), self.cell.folder / "memory")

    async def prepare_capture(self, *, everything: bool) -> None:
        """Firecracker syncs the disk while the guest is frozen. This leaves it little to write."""

        def sync() -> None:
            with (self.cell.folder / "disk").open("rb") as file:
                os.fdatasync(file.fileno())

        await in_thread(sync)

    async def capture(self, *, everything: bool) -> tuple[bytes, Changes]:
        try:
            state, memory = await self._snapshot()
            with ExitStack() as stack:
                stack.enter_context(memory)
                if self._missed_frames() or everything:
                    assert self.cell.pid is not None
                    return state, await in_thread(pages.written, self.cell.pid, self.cell.folder)
                extents = await in_thread(self._extents, memory)
                stack.pop_all()
                return state, Changes(extents, memory)
        except OSError as error:
            raise OperationFailed(f"its memory could not be captured: {error}") from error

    async def _snapshot(self) -> tuple[bytes, BinaryIO]:
        """The device state, and a file that has data where memory changed since the last snapshot."""
        paths = {"snapshot_path": f"{SCRATCH}/state", "mem_file_path": f"{SCRATCH}/memory"}
        await request(self.scratch, "PUT", "/snapshot/create", {"snapshot_type": "Diff", **paths})
        with self.scratch.take("state", _STATE_SIZES) as file:
            state = file.read(_STATE_SIZES.stop)
        return state, self.scratch.take("memory", range(self._memory_size, self._memory_size + 1))

    def _extents(self, memory: BinaryIO) -> list[Extent]:
        extents = [Extent(start, end - start, start) for start, end in disk.extents(memory.fileno())]
        if extents and extents[-1].offset + extents[-1].length > self._memory_size:
            raise OperationFailed("its VMM wrote more memory than it has")
        return extents

    def _missed_frames(self) -> bool:
        """Release 1.12 marks a receive buffer as changed when the guest offers it, and not when a frame fills it."""
        if self._version >= (1, 13):
            return False
        counters = re.findall(rf"{TAP}:(.*)", Path(f"/proc/{self.cell.pid}/net/dev").read_text())[0].split()
        before, self._frames_at_capture = self._frames_at_capture, int(counters[9])
        return before != self._frames_at_capture

    async def grow_disk(self, size: int) -> None:
        os.truncate(self.cell.folder / "disk", size)
        await request(self.scratch, "PATCH", "/drives/disk", {"drive_id": "disk", "path_on_host": _DISK})

    def close(self) -> None:
        self.scratch.close()


class Firecracker(Driver):
    name = "firecracker"

    def __init__(self, jail: Jail, release: Release) -> None:
        super().__init__(jail)
        self.release = release

    @property
    def tools(self) -> str:
        return f"{self.jail.kit.id}+{self.release.program.parent.name}"

    def signature(self, shape: Shape) -> object:
        return self.release.program.parent.name, self._hardware(shape), cpu.model()

    async def boot(self, folder: Path, blueprint: Blueprint) -> Machine:
        if blueprint.shape.vcpu > _MOST_VCPUS:
            raise InvalidRequest(f"Firecracker gives a guest at most {_MOST_VCPUS} vCPUs", field="resources.vcpu")
        files = {"/vm/kernel": self.jail.kit.kernel, "/vm/initramfs": blueprint.initramfs}
        async with self._starting(folder, blueprint, files) as machine:
            for path, body in {**self._hardware(blueprint.shape), "/actions": {"action_type": "InstanceStart"}}.items():
                await request(machine.scratch, "PUT", path, body)
        return machine

    async def restore(self, folder: Path, blueprint: Blueprint, saved: Path) -> Machine:
        load = {
            "snapshot_path": f"{SCRATCH}/saved",
            "mem_backend": {"backend_type": "File", "backend_path": _MEMORY},
            "track_dirty_pages" if self.release.version >= (1, 13) else "enable_diff_snapshots": True,
            "resume_vm": True,
        }
        async with self._starting(folder, blueprint, {_MEMORY: saved / "memory"}) as machine:
            machine.scratch.put("saved", (saved / "state").read_bytes())
            await request(machine.scratch, "PUT", "/snapshot/load", load)
        return machine

    async def adopt(self, cell: Cell) -> Machine:
        # It may be of another release than today's. Its memory is a read-only mount, so it cannot lie about the size.
        async with _entered(cell) as scratch:
            version = parse_version(await request(scratch, "GET", "/version"))
            return FirecrackerMachine(cell, scratch, version, os.stat(f"/proc/{cell.pid}/root{_MEMORY}").st_size)

    @asynccontextmanager
    async def _starting(
        self, folder: Path, blueprint: Blueprint, files: dict[str, Path]
    ) -> AsyncIterator[FirecrackerMachine]:
        """A jailed Firecracker that waits to be told what to run. It is ended if the block fails."""
        memory_size = blueprint.shape.memory_mib * MIB
        plan = Plan(
            argv=[INSIDE, "--api-sock", f"{SCRATCH}/{API}", "--level", "Warning", "--show-level"],
            kit_paths=(),
            readable={
                INSIDE: self.release.program,
                "/vm/image": blueprint.image,
                _MODULES: self.jail.kit.modules,
                **files,
            },
            writable={_DISK: folder / "disk"},
            devices=["/dev/kvm", "/dev/net/tun"],
            huge_pages=True,
            shape=blueprint.shape,
            # Room for a capture while the one before is still being stored.
            scratch_size=2 * (memory_size + _STATE_SIZES.stop),
        )
        cell = await self.jail.start(folder, plan)
        try:
            async with _entered(cell) as scratch:
                yield FirecrackerMachine(cell, scratch, self.release.version, memory_size)
        except BaseException:
            await cell.destroy()
            raise

    def _hardware(self, shape: Shape) -> dict[str, Mapping[str, object]]:
        drive = {"is_root_device": False, "io_engine": "Sync"}
        hidden = [
            {"leaf": leaf, "subleaf": "0x0", "flags": 0, "modifiers": [{"register": "ecx", "bitmap": _without(bit)}]}
            for leaf, bit in _HIDDEN_FEATURES.values()
        ]
        return {
            "/machine-config": {"vcpu_count": shape.vcpu, "mem_size_mib": shape.memory_mib, "track_dirty_pages": True},
            "/cpu-config": {"cpuid_modifiers": hidden},
            "/boot-source": {
                "kernel_image_path": "/vm/kernel",
                "initrd_path": "/vm/initramfs",
                "boot_args": _KERNEL_OPTIONS,
            },
            "/drives/image": {"drive_id": "image", "path_on_host": "/vm/image", "is_read_only": True, **drive},
            "/drives/disk": {
                "drive_id": "disk",
                "path_on_host": _DISK,
                "is_read_only": False,
                "cache_type": "Writeback",  # the default drops a guest's flushes
                **drive,
                **({"discard": True} if self.release.version >= (1, 17) else {}),
            },
            "/drives/modules": {"drive_id": "modules", "path_on_host": _MODULES, "is_read_only": True, **drive},
            "/network-interfaces/net": {"iface_id": "net", "host_dev_name": TAP, "guest_mac": linux.GUEST_MAC},
            "/vsock": {"guest_cid": 3, "uds_path": f"{SCRATCH}/{VSOCK}"},
            "/entropy": {"rate_limiter": {"bandwidth": {"size": 4096, "refill_time": 1000}}},
        }


def _without(bit: int) -> str:
    return "0b" + f"0{'x' * bit}".rjust(32, "x")


@asynccontextmanager
async def _entered(cell: Cell) -> AsyncIterator[Scratch]:
    """The cell's scratch folder, which is left open unless the block fails."""
    try:
        async with asyncio.timeout(_PATIENCE):
            scratch = await Scratch.open(cell, API)
    except TimeoutError:
        raise OperationFailed("Firecracker did not open its API") from None
    try:
        yield scratch
    except BaseException:
        scratch.close()
        raise
