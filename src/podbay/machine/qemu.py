"""The driver for QEMU's microvm machine, with KVM or emulated."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Awaitable
from contextlib import ExitStack
from pathlib import Path

from podbay import linux
from podbay.errors import OperationFailed
from podbay.machine import cpu
from podbay.machine.cell import Cell, dial, listen
from podbay.machine.driver import KERNEL_OPTIONS, MIB, Blueprint, Changes, Machine, Patching, Pieces, Shape
from podbay.machine.jail import Jail, Plan
from podbay.machine.launcher import FIRST_DESCRIPTOR, TAP_DESCRIPTOR
from podbay.machine.pages import Harvest, overwrite, start_tracking
from podbay.machine.qmp import Qmp
from podbay.machine.threads import in_thread

_PROGRAM = "/usr/bin/qemu-system-x86_64"
_BIOS = "/usr/share/seabios/bios-microvm.bin"
_KIT_PATHS = (_PROGRAM, _BIOS, "/usr/share/qemu/pvh.bin", "/usr/share/qemu/kvmvapic.bin")
# It has x86-64-v3, and unlike `max` it does not advertise a fast `rep movsb`, which is emulated a byte at a time and
# makes the guest's kernel copy four times slower.
_EMULATED_CPU = "EPYC-v4,-svm,check=off"
_MONITOR, _AGENT, _STATE = range(FIRST_DESCRIPTOR, FIRST_DESCRIPTOR + 3)


class QemuMachine(Machine):
    def __init__(self, cell: Cell, monitor: Qmp) -> None:
        super().__init__(cell)
        self._monitor = monitor
        self._harvest: Harvest | None = None

    async def dial(self) -> socket.socket:
        return dial(self.cell.folder / "agent.sock")

    async def freeze(self) -> None:
        await self._monitor.execute("stop")

    async def thaw(self) -> None:
        await self._monitor.execute("cont")

    async def save(self) -> None:
        # Despite its name this needs no Xen. It writes the devices alone, where `migrate` would write the memory too.
        await self._monitor.execute("xen-save-devices-state", {"filename": "/vm/state", "live": False})

    async def load(self, contents: Awaitable[tuple[bytes, Pieces]]) -> None:
        await self._monitor.execute("query-status")  # it answers once it has mapped its memory
        pid = self.cell.pid or 0
        # The first call is the slow one, so it is made meanwhile.
        tracking = asyncio.ensure_future(in_thread(start_tracking, pid))
        try:
            state, pages = await contents
            await in_thread(overwrite, pid, pages)
        finally:
            await asyncio.gather(tracking, return_exceptions=True)
        await in_thread(start_tracking, pid)
        (self.cell.folder / "state").write_bytes(state)
        await self._monitor.execute("migrate-incoming", {"uri": "file:/vm/state"})

    async def prepare_capture(self, *, everything: bool) -> None:
        await in_thread(lambda: self._begin(everything).run_ahead())

    def _begin(self, everything: bool) -> Harvest:
        self._harvest = self._harvest or Harvest(self.cell.pid or 0, self.cell.folder, everything=everything)
        return self._harvest

    async def capture(self, *, everything: bool) -> tuple[bytes, Changes]:
        # A stopped QEMU still drains its serial port, which moves a ring in memory. The two have to agree.
        try:
            harvest = self._harvest or await in_thread(self._begin, everything)
            # So either no page has changed since the state was saved, or the state is the same after a copy as before.
            state = None if harvest.is_tracked else await self._device_state()
            for _ in range(10):
                changed = await in_thread(harvest.copy)
                if state and not changed:
                    return state, harvest.changes()
                if state == (state := await self._device_state()) and not harvest.is_tracked:
                    return state, harvest.changes()
        finally:
            self.forget_capture()
        raise OperationFailed("the VM's devices did not come to rest")

    def forget_capture(self) -> None:
        if harvest := self._harvest:
            self._harvest = None
            harvest.close()

    async def _device_state(self) -> bytes:
        await self.save()
        with (self.cell.folder / "state").open("rb") as state:
            return state.read(16 * MIB)

    async def grow_disk(self, size: int) -> None:
        await self._monitor.execute("block_resize", {"device": "disk", "size": size})

    def close(self) -> None:
        self._monitor.close()


class Qemu(Patching):
    def __init__(self, jail: Jail, *, kvm: bool) -> None:
        super().__init__(jail)
        self.name = "qemu" if kvm else "qemu-emulated"
        self._kvm = kvm

    def signature(self, shape: Shape) -> object:
        return self._hardware(shape), self._kvm and cpu.model()

    async def boot(self, folder: Path, blueprint: Blueprint) -> Machine:
        with (folder / "memory").open("wb") as memory:
            memory.truncate(blueprint.shape.memory_mib * MIB)
        options = KERNEL_OPTIONS
        if not self._kvm:  # without these the kernel hangs while it calibrates its clock
            options += f" tsc_early_khz={cpu.counter_khz()} tsc=reliable no_timer_check"
        plan = self._plan(folder, blueprint, "share=on")
        plan.argv += ["-kernel", "/vm/kernel", "-initrd", "/vm/initramfs", "-append", options]
        plan.readable |= {"/vm/kernel": self.jail.kit.kernel, "/vm/initramfs": blueprint.initramfs}
        plan.writable["/vm/memory"] = folder / "memory"
        return await self._start(folder, plan)

    async def restore(self, folder: Path, blueprint: Blueprint, saved: Path) -> Machine:
        with (saved / "state").open("rb") as state:
            return await self._start(
                folder, self._incoming(folder, blueprint, saved / "memory", f"fd:{_STATE}"), state.fileno()
            )

    async def restore_patched(
        self, folder: Path, blueprint: Blueprint, memory: Path, contents: Awaitable[tuple[bytes, Pieces]]
    ) -> Machine:
        machine = await self._start(folder, self._incoming(folder, blueprint, memory, "defer"))
        try:
            await machine.load(contents)
        except BaseException:
            machine.close()
            await machine.cell.destroy()
            raise
        return machine

    def _incoming(self, folder: Path, blueprint: Blueprint, memory: Path, source: str) -> Plan:
        plan = self._plan(folder, blueprint, "share=off,readonly=on,rom=off")
        plan.argv += ["-incoming", source]
        plan.readable["/vm/memory"] = memory
        return plan

    async def adopt(self, cell: Cell) -> QemuMachine:
        return QemuMachine(cell, await Qmp.open(dial(cell.folder / "monitor.sock")))

    async def _start(self, folder: Path, plan: Plan, *descriptors: int) -> QemuMachine:
        (folder / "state").touch()
        # QEMU is handed its sockets ready to accept, so it needs no folder that it can write to.
        with ExitStack() as stack:
            sockets = [stack.enter_context(listen(folder / name)) for name in ("monitor.sock", "agent.sock")]
            plan.descriptors = [*(each.fileno() for each in sockets), *descriptors]
            cell = await self.jail.start(folder, plan)
            try:
                return await self.adopt(cell)
            except BaseException:
                await cell.destroy()
                raise

    def _plan(self, folder: Path, blueprint: Blueprint, sharing: str) -> Plan:
        memory = f"memory-backend-file,id=ram,size={blueprint.shape.memory_mib}M,mem-path=/vm/memory,{sharing}"
        return Plan(
            argv=[_PROGRAM, *self._hardware(blueprint.shape), "-object", memory],
            kit_paths=_KIT_PATHS,
            readable={"/vm/image": blueprint.image, "/vm/modules": self.jail.kit.modules},
            writable={"/vm/disk": folder / "disk", "/vm/state": folder / "state"},
            devices=["/dev/kvm"] if self._kvm else [],
            tap=True,
            huge_pages=self._kvm,
            shape=blueprint.shape,
        )

    def _hardware(self, shape: Shape) -> list[str]:
        drive = "if=none,format=raw,file.locking=off,werror=report,rerror=report"
        options = [
            # Linux never programs this machine's PIC, so a tick from the PIT would arrive as a divide error.
            ("-machine", "microvm,acpi=on,pcie=off,usb=off,rtc=on,pic=off,pit=off,memory-backend=ram"),
            ("-accel", "kvm" if self._kvm else "tcg,tb-size=256"),
            ("-cpu", "host,-vmx,-svm" if self._kvm else _EMULATED_CPU),
            ("-smp", str(shape.vcpu)),
            ("-m", f"{shape.memory_mib}M"),
            ("-bios", _BIOS),
            ("-L", "/usr/share/qemu"),
            ("-display", "none"),
            ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
            # Saved device state has neither of the two parts that a restore would otherwise expect.
            ("-global", "migration.send-configuration=off"),
            ("-machine", "suppress-vmdesc=on"),
            ("-global", "virtio-mmio.force-legacy=false"),
            ("-chardev", "stdio,id=console,signal=off"),
            ("-serial", "chardev:console"),
            ("-chardev", f"socket,id=monitor,fd={_MONITOR},server=on,wait=off"),
            ("-mon", "monitor,mode=control"),
            ("-drive", f"id=image,file=/vm/image,readonly=on,{drive}"),
            ("-device", "virtio-blk-device,drive=image"),
            ("-drive", f"id=disk,file=/vm/disk,cache=writeback,discard=unmap,{drive}"),
            ("-device", "virtio-blk-device,drive=disk"),
            ("-drive", f"id=modules,file=/vm/modules,readonly=on,{drive}"),
            ("-device", "virtio-blk-device,drive=modules"),
            ("-netdev", f"tap,id=net,fd={TAP_DESCRIPTOR}"),
            ("-device", f"virtio-net-device,netdev=net,mac={linux.GUEST_MAC}"),
            ("-chardev", f"socket,id=agent,fd={_AGENT},server=on,wait=off"),
            ("-device", "virtio-serial-device,max_ports=2"),
            ("-device", "virtserialport,chardev=agent,name=agent"),
            ("-device", "virtio-rng-device,max-bytes=4096,period=1000"),
        ]
        return ["-nodefaults", "-no-user-config", "-no-reboot", *(word for option in options for word in option)]
