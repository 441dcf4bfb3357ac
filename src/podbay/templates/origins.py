"""An origin is a template that has been booted and saved. Every sandbox starts as a restore of one."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from podbay import wire
from podbay.errors import PodbayError
from podbay.gateway import trust_environment, trust_files
from podbay.machine import builds, cpu
from podbay.machine.driver import KERNEL_OPTIONS, Blueprint, Driver, Shape
from podbay.machine.vm import Vm
from podbay.templates import debian, starting
from podbay.templates.images import Config

SMALLEST_DISK_MIB = 64
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_LARGEST_BUNDLE = 4 * 1024 * 1024
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----\n?")


@dataclass(frozen=True)
class Origin:
    template: str
    driver: Driver
    blueprint: Blueprint
    saved: Path
    stocked: bool = True
    """Whether the pool keeps copies of it ready."""

    @property
    def digest(self) -> str:
        return f"sha256:{self.blueprint.image.parent.name}"


@dataclass(frozen=True)
class Starter:
    """What running a template's start command takes."""

    owner: str
    """Whose rules and secrets it runs with. Nobody else is given the machine."""
    connect: Callable[[Vm], AbstractAsyncContextManager[dict[str, str]]]
    """Joins the VM to the gateway for a while, and gives the variables of the secrets."""
    listener: starting.Listener


def _as_booted(shape: Shape) -> Shape:
    """A disk can grow after a restore but not shrink. The usual size is booted as it is, to spare it that step."""
    return replace(shape, disk_mib=Shape.disk_mib if shape.disk_mib >= Shape.disk_mib else SMALLEST_DISK_MIB)


async def _write(vm: Vm, path: str, text: str) -> None:
    with await vm.channel.open("write", path=path, user="root") as stream:
        await stream.send_data(text.encode())
        await stream.send(wire.END)
        await stream.note()


async def _certificates(vm: Vm, path: str) -> list[str]:
    data = b""
    with suppress(PodbayError), await vm.channel.open("read", path=path, user="root", length=_LARGEST_BUNDLE) as stream:
        await stream.note()
        async for piece in stream.data():
            if len(data := data + piece) >= _LARGEST_BUNDLE:
                break
    return _CERTIFICATE.findall(data.decode(errors="replace"))


async def trust(vm: Vm, roots: str, *, keep_own: bool = False) -> None:
    """Make a guest trust the gateway and what the host trusts, and with `keep_own` what its image does."""
    files = trust_files(BUNDLE, roots)
    if keep_own:
        ours = {*_CERTIFICATE.findall(roots), *await _certificates(vm, [*files][1])}
        files[BUNDLE] += "".join(each for each in dict.fromkeys(await _certificates(vm, BUNDLE)) if each not in ours)
    for path, text in files.items():
        await _write(vm, path, text)
    await vm.channel.call("configure", env=trust_environment(BUNDLE))


async def furnish(vm: Vm, config: Config, roots: str, warm_up: tuple[str, ...] = ()) -> None:
    """Give a guest that has just booted its trust, and its template's variables, user and folder."""
    await trust(vm, roots, keep_own=bool(config.layered))
    if config.layered:
        await vm.channel.call("configure", template_env=config.env)
    if "PATH" in config.env:  # a login shell's /etc/profile would replace it
        await _write(vm, "/etc/profile.d/00-podbay-path.sh", f"export PATH={shlex.quote(config.env['PATH'])}\n")
    for command in warm_up:
        await vm.exercise(command, check=not config.layered)  # a build may have removed what it runs
    await vm.channel.call("configure", template={"user": config.user, "workdir": config.workdir})


def recipe_of(config: Config) -> debian.Recipe | None:
    return debian.BUILT_IN.get(config.recipe or "")


async def save(
    images: Path,
    driver: Driver,
    blueprint: Blueprint,
    config: Config,
    roots: str,
    report: builds.Report,
    starter: Starter | None = None,
) -> Path:
    """With no `starter`, a start command is not run."""
    warm_up = recipe.warm_up if (recipe := recipe_of(config)) else ()
    start = config.start if starter else None
    blueprint = replace(blueprint, shape=_as_booted(blueprint.shape))

    async def build(folder: Path) -> None:
        report("booting")
        scratch = folder / "vm"
        scratch.mkdir()
        vm = await Vm.boot(driver, scratch, blueprint)
        async with vm.starting():
            report("warming up")
            await vm.identify("podbay-000000000000")
            await furnish(vm, config, roots, warm_up)
        if start and starter:
            report("running its start command")
            try:
                async with starter.connect(vm) as env:
                    await starting.run(vm, start, env, starter.listener)
            except BaseException:
                await vm.destroy()
                raise
        async with vm.starting():
            # The repeats let the agent's interpreter specialize its code now, in pages that will be shared.
            for _ in range(12):
                await vm.exercise(["true"])
            await vm.channel.call("configure", sync=True)
            await vm.channel.call("stat", path="/")
        await vm.preserve(folder)
        (scratch / "disk").rename(folder / "disk")
        shutil.rmtree(scratch)

    parts: tuple[object, ...] = (blueprint.image.parent.name, blueprint.initramfs.parent.name, blueprint.shape, warm_up)
    # A guest keeps time only where the counter that it reads runs at the rate that it booted with.
    parts += (KERNEL_OPTIONS, round(cpu.counter_khz(), -3))
    parts += (trust_files(BUNDLE, roots), start and starter and starter.owner)
    name = builds.fingerprint(driver.name, driver.signature(blueprint.shape), *parts)
    return await builds.once(images / "machines" / name, build)
