"""Chooses the VMM. An open /dev/kvm proves nothing, so KVM is believed only after a guest has booted on it."""

from __future__ import annotations

import asyncio
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from podbay.errors import FailedPrecondition, OperationFailed
from podbay.machine import builds, cpu, firecracker_release, initramfs
from podbay.machine.cell import boot_id
from podbay.machine.driver import Blueprint, Driver, Shape
from podbay.machine.firecracker import Firecracker
from podbay.machine.firecracker_release import Source
from podbay.machine.jail import Jail
from podbay.machine.qemu import Qemu
from podbay.machine.vm import Vm

log = logging.getLogger(__name__)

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


def driver_named(name: str, jail: Jail, images: Path, release: str) -> Driver:
    """The driver for machines that exist already, which may not be the one that would be chosen today."""
    if name == Firecracker.name:
        return Firecracker(jail, firecracker_release.kept(images, release))
    return Qemu(jail, kvm=name != EMULATED)


async def choose(wanted: str, exposed: bool, jail: Jail, images: Path, source: Source) -> Choice:
    if wanted == EMULATED:
        return Choice(Qemu(jail, kvm=False), "the settings ask for it")
    if not (obstacle := kvm_obstacle()):
        lacking = ""
        if wanted != "qemu":
            try:
                return await _firecracker(jail, images, source)
            except FailedPrecondition as error:
                if wanted == Firecracker.name:
                    raise FailedPrecondition(f"the firecracker runtime cannot be used: {error}") from None
                lacking = f"; Firecracker cannot be used: {error}"
        driver = Qemu(jail, kvm=True)
        if not (obstacle := await _probe(driver, images)):
            if lacking:
                log.warning("sandboxes run on QEMU with KVM%s", lacking)
            return Choice(driver, f"a guest has booted with KVM{lacking}")
    require_consent(wanted, exposed, obstacle)
    return Choice(Qemu(jail, kvm=False), obstacle)


async def _firecracker(jail: Jail, images: Path, source: Source) -> Choice:
    driver = Firecracker(jail, await firecracker_release.obtain(images, source, jail))
    if failure := await _probe(driver, images):
        raise FailedPrecondition(failure)
    return Choice(driver, f"a guest has booted with KVM on {driver.release}")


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
