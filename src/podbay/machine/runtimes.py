"""Chooses the VMM. An open /dev/kvm proves nothing, so KVM is believed only after a guest has booted on it."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from podbay.errors import FailedPrecondition, OperationFailed
from podbay.machine import builds, cpu, initramfs
from podbay.machine.cell import boot_id
from podbay.machine.driver import Blueprint, Driver, Shape
from podbay.machine.jail import Jail
from podbay.machine.qemu import Qemu
from podbay.machine.vm import Vm

EMULATED = "qemu-emulated"
_PROBE_SECONDS = 90


@dataclass(frozen=True)
class Choice:
    driver: Driver
    reason: str


def kvm_obstacle() -> str | None:
    """What rules KVM out without trying it, and how to mend that."""
    # Some hosts offer a /dev/kvm with neither flag. It makes a VM, in which a stock kernel crawls and then dies.
    if not cpu.flags() & {"vmx", "svm"}:
        return (
            "the processor offers no virtualization (neither vmx nor svm). Turn it on in the firmware, or use a "
            "bare-metal machine or a cloud VM with nested virtualization"
        )
    if not os.path.exists("/dev/kvm"):
        return "there is no /dev/kvm. Run `sudo modprobe kvm_intel` or `kvm_amd`, or pass the device to this container"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "this user may not open /dev/kvm. Run `sudo usermod -aG kvm $USER` and log in again"
    return None


def require_consent(wanted: str, exposed: bool, obstacle: str | None) -> None:
    """Refuse to emulate where the operator asked for KVM, or serves other machines and has not said that it may."""
    if obstacle and wanted not in ("auto", EMULATED):
        raise FailedPrecondition(f"the {wanted} runtime needs KVM, but {obstacle}")
    if obstacle and wanted == "auto" and exposed:
        raise FailedPrecondition(
            f"this server listens beyond loopback, and KVM cannot be used: {obstacle}. "
            f'Emulation is a weaker boundary; to accept it, set runtime = "{EMULATED}"'
        )


def driver_named(name: str, jail: Jail) -> Driver:
    return Qemu(jail, kvm=name != EMULATED)


async def choose(wanted: str, exposed: bool, jail: Jail, images: Path) -> Choice:
    if wanted == EMULATED:
        return Choice(driver_named(EMULATED, jail), "the settings ask for it")
    if wanted == "firecracker":
        raise FailedPrecondition('this release has no Firecracker driver; set runtime = "auto"')
    driver = driver_named("qemu", jail)
    if not (obstacle := kvm_obstacle() or await _probe(driver, images)):
        return Choice(driver, "a guest has booted with KVM")
    require_consent(wanted, exposed, obstacle)
    return Choice(driver_named(EMULATED, jail), obstacle)


async def _probe(driver: Driver, images: Path) -> str | None:
    """Boot a guest with an empty image, and remember until the host restarts whether that worked."""
    kit = driver.jail.kit
    agent = await initramfs.prepare(images, kit)

    async def build(folder: Path) -> None:
        scratch, failure = folder / "vm", ""
        (scratch / "empty").mkdir(parents=True)
        await kit.run(["/usr/bin/mkfs.erofs", "/out/image", "/out/empty"], scratch)
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                vm = await Vm.boot(driver, scratch, Blueprint(Shape(1, 256, 64), scratch / "image", agent))
            await vm.destroy()
        except (TimeoutError, OperationFailed) as error:
            failure = f"a trial guest did not boot on it ({str(error) or 'too slow'}). `podbay prune` forgets the trial"
        (folder / "failure").write_text(failure)

    name = builds.fingerprint(boot_id(), kit.id, driver.name, driver.signature(Shape()))
    return (await builds.once(images / "probes" / name, build) / "failure").read_text() or None
