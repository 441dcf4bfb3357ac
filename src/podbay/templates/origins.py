"""An origin is a template that has been booted and saved. Every sandbox starts as a restore of one."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from podbay import wire
from podbay.gateway import trust_environment, trust_files
from podbay.machine import builds, cpu
from podbay.machine.driver import KERNEL_OPTIONS, Blueprint, Driver, Shape
from podbay.machine.vm import Vm

SMALLEST_DISK_MIB = 64
_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@dataclass(frozen=True)
class Origin:
    template: str
    driver: Driver
    blueprint: Blueprint
    saved: Path

    @property
    def digest(self) -> str:
        return f"sha256:{self.blueprint.image.parent.name}"


def _as_booted(shape: Shape) -> Shape:
    """A disk can grow after a restore but not shrink. The usual size is booted as it is, to spare it that step."""
    return replace(shape, disk_mib=Shape.disk_mib if shape.disk_mib >= Shape.disk_mib else SMALLEST_DISK_MIB)


async def trust(vm: Vm, roots: str) -> None:
    """Make a guest trust the gateway and what the host trusts."""
    for path, text in trust_files(_BUNDLE, roots).items():
        with await vm.channel.open("write", path=path) as stream:
            await stream.send_data(text.encode())
            await stream.send(wire.END)
            await stream.note()
    await vm.channel.call("configure", env=trust_environment(_BUNDLE))


async def save(
    images: Path, driver: Driver, blueprint: Blueprint, warm_up: tuple[str, ...], roots: str, report: builds.Report
) -> Path:
    blueprint = replace(blueprint, shape=_as_booted(blueprint.shape))

    async def build(folder: Path) -> None:
        report("booting")
        scratch = folder / "vm"
        scratch.mkdir()
        vm = await Vm.boot(driver, scratch, blueprint)
        async with vm.starting():
            report("warming up")
            await vm.identify("podbay-000000000000")
            await trust(vm, roots)
            # The repeats let the agent's interpreter specialize its code now, in pages that will be shared.
            commands: list[str | list[str]] = [["true"]] * 12
            for command in [*warm_up, *commands, "sync"]:
                await vm.exercise(command)
            await vm.channel.call("stat", path="/")
        await vm.preserve(folder)
        (scratch / "disk").rename(folder / "disk")
        shutil.rmtree(scratch)

    parts: tuple[object, ...] = (blueprint.image.parent.name, blueprint.initramfs.parent.name, blueprint.shape, warm_up)
    # A guest keeps time only where the counter that it reads runs at the rate that it booted with.
    parts += (KERNEL_OPTIONS, round(cpu.counter_khz(), -3))
    name = builds.fingerprint(driver.name, driver.signature(blueprint.shape), *parts, trust_files(_BUNDLE, roots))
    return await builds.once(images / "machines" / name, build)
