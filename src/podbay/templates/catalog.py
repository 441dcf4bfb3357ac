"""Finds a template by name, and prepares all that starting it takes: kit, runtime, image and saved machine."""

from __future__ import annotations

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from podbay.errors import InvalidRequest, NotFound, PodbayError
from podbay.machine import cgroups, initramfs, kit, runtimes
from podbay.machine.builds import Report
from podbay.machine.driver import Blueprint, Driver, Shape
from podbay.machine.jail import Jail
from podbay.settings import Settings
from podbay.templates import debian, origins
from podbay.templates.jobs import Jobs
from podbay.templates.origins import Origin

_REFERENCE = re.compile(r"([\w][\w./-]*)(?::([\w][\w.-]*)|@sha256:([0-9a-f]{12,64}))?", re.ASCII)
_ALIASES = {"seed": "base"}


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    digest: str | None
    """None until it has been prepared."""
    size_bytes: int | None
    created_at: float | None


class Catalog:
    def __init__(self, images: Path, settings: Settings, exposed: bool, roots: str = "") -> None:
        """`roots` are the certificates that guests trust."""
        self.images, self.roots = images, roots
        self.jobs = Jobs()
        self._settings, self._exposed = settings, exposed
        self._cgroups = cgroups.Tree.claim(settings.jail.policy())
        self._jails: dict[kit.Kit, Jail] = {}
        self._origins: dict[tuple[str, Shape], Origin] = {}

    def describe(self, reference: str) -> Template:
        name, _ = self._parse(reference)
        recipe = debian.BUILT_IN[name]
        image = debian.pointer(self.images, recipe).resolve() / "image"
        if not image.exists():
            return Template(name, recipe.description, None, None, None)
        status = image.stat()
        return Template(name, recipe.description, f"sha256:{image.parent.name}", status.st_size, status.st_mtime)

    def templates(self) -> list[Template]:
        return [self.describe(name) for name in debian.BUILT_IN]

    def is_ready(self, reference: str, shape: Shape) -> bool:
        self._parse(reference)
        return (reference, shape) in self._origins

    async def origin(self, reference: str, shape: Shape) -> Origin:
        if (reference, shape) not in self._origins:
            name, digest = self._parse(reference)
            image, choice = await asyncio.gather(self._image(name, digest), self.runtime())
            blueprint = Blueprint(shape, image, await initramfs.prepare(self.images, choice.driver.jail.kit))
            saved = await self.jobs.shared(
                (blueprint, choice.driver),
                f"{name} with {shape.vcpu} vCPU and {shape.memory_mib} MiB",
                lambda report: origins.save(
                    self.images, choice.driver, blueprint, debian.BUILT_IN[name].warm_up, self.roots, report
                ),
            )
            self._origins[reference, shape] = Origin(f"{name}:latest", choice.driver, blueprint, saved)
        return self._origins[reference, shape]

    async def update(self, reference: str) -> None:
        """Build the kit and a template again from today's packages. Existing sandboxes keep the old ones."""
        name, _ = self._parse(reference)
        self.jobs.forget()
        await asyncio.gather(self._kit(update=True), self._build(name, update=True))
        self.forget()

    def forget(self) -> None:
        self.jobs.forget()
        self._origins.clear()

    def in_use(self) -> list[Origin]:
        return list(self._origins.values())

    async def runtime(self) -> runtimes.Choice:
        async def choose(report: Report) -> runtimes.Choice:
            jail = self._jail(await self._kit())
            report("choosing")
            source = self._settings.firecracker.source()
            return await runtimes.choose(self._settings.runtime, self._exposed, jail, self.images, source)

        return await self.jobs.shared("runtime", "runtime", choose)

    async def driver(self, name: str, tools: str) -> Driver:
        """With the kit that made a VM, or if that was on another machine, with ours."""
        kit_id, _, release = tools.partition("+")
        own = self.images / "kits" / kit_id
        jail = self._jail(kit.Kit(own) if kit_id and own.exists() else await self._kit())
        return runtimes.driver_named(name, jail, self.images, release)

    def image(self, digest: str) -> Path:
        return self.images / "roots" / digest.removeprefix("sha256:") / "image"

    def knows(self, reference: str) -> bool:
        try:
            self._parse(reference)
        except PodbayError:
            return False
        return True

    async def close(self) -> None:
        await self.jobs.cancel()
        for jail in self._jails.values():
            jail.close()

    def _jail(self, tools: kit.Kit) -> Jail:
        return self._jails.setdefault(tools, Jail(tools, self._cgroups))

    async def _kit(self, update: bool = False) -> kit.Kit:
        mirror = self._settings.debian_mirror
        return await self.jobs.shared(
            ("kit", update),
            "QEMU and the kernel",
            lambda report: kit.prepare(self.images, mirror, report, update=update),
        )

    async def _build(self, name: str, update: bool = False) -> Path:
        recipe, mirror = debian.BUILT_IN[name], self._settings.debian_mirror
        return await self.jobs.shared(
            (name, update),
            f"the {name} template",
            lambda report: debian.prepare(self.images, recipe, self._kit, mirror, report, update),
        )

    async def _image(self, name: str, digest: str | None) -> Path:
        if digest is None:
            return await self._build(name) / "image"
        for image in self.images.glob(f"roots/{digest}*/image"):
            return image
        raise NotFound(f"the template {name} has no release sha256:{digest}", field="template")

    @staticmethod
    def _parse(reference: str) -> tuple[str, str | None]:
        if not (found := _REFERENCE.fullmatch(reference)):
            raise InvalidRequest("a template is named NAME, NAME:TAG or NAME@sha256:HEX", field="template")
        name = _ALIASES.get(found[1], found[1])
        if name not in debian.BUILT_IN or found[2] not in (None, "latest"):
            raise NotFound(
                f"there is no template {reference!r}; there is {', '.join(debian.BUILT_IN)}", field="template"
            )
        return name, found[3]
