"""Finds a template by name, and prepares all that starting it takes: kit, runtime, image and saved machine."""

from __future__ import annotations

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from podbay.errors import FailedPrecondition, InvalidRequest, NotFound
from podbay.machine import cgroups, initramfs, kit, runtimes
from podbay.machine.builds import Report
from podbay.machine.driver import Blueprint, Driver, Shape
from podbay.machine.jail import Jail
from podbay.settings import Settings
from podbay.store.records import TENANT
from podbay.store.templates import ReleaseRecord, TemplateLedger
from podbay.templates import debian, images, names, origins
from podbay.templates.descriptions import Template, describe_built, describe_built_in
from podbay.templates.images import Config
from podbay.templates.jobs import Jobs
from podbay.templates.names import LATEST, Reference
from podbay.templates.origins import Origin, Starter
from podbay.templates.releases import Releases

_read = lru_cache(256)(images.read)


class Catalog:
    def __init__(
        self, images: Path, settings: Settings, exposed: bool, roots: str = "", ledger: TemplateLedger | None = None
    ) -> None:
        """`roots` are the certificates that guests trust. With no `ledger` there are only the built-in templates."""
        self.images, self.roots, self.exposed = images, roots, exposed
        self.jobs = Jobs()
        self.starter: Callable[[ReleaseRecord], Starter | None] = lambda release: None
        self.pinned = Counter[str]()
        """The digests of the images that builds are using."""
        self._settings, self._releases = settings, ledger and Releases(ledger)
        self._cgroups = cgroups.Tree.claim(settings.jail.policy())
        self._jails: dict[kit.Kit, Jail] = {}
        self._origins: dict[tuple[object, Shape], Origin] = {}
        self._lent: dict[str, Origin] = {}

    @property
    def releases(self) -> Releases:
        if not self._releases:
            raise FailedPrecondition("this server keeps no built templates")
        return self._releases

    def find(self, reference: str, tenant: str = TENANT) -> ReleaseRecord | None:
        """None stands for a built-in template."""
        wanted = names.parse(reference)
        if self._is_built_in(wanted):
            return None
        if release := self._releases and self._releases.find(tenant, wanted):
            return release
        known = [*debian.BUILT_IN, *(self._releases.names(tenant) if self._releases else ())]
        if self._releases and wanted.name in known[len(debian.BUILT_IN) :]:
            known = [f"{each.name}:{each.tag}" for each in self._releases.ledger.tags(tenant=tenant, name=wanted.name)]
        hint = f"; there is {', '.join(known[:20])}" if known else ""
        raise NotFound(f"there is no template {reference!r}{hint}", field="template")

    def knows(self, reference: str, tenant: str = TENANT) -> bool:
        if not names.is_reference(reference):
            return False
        wanted = names.parse(reference)
        return self._is_built_in(wanted) or bool(self._releases and self._releases.find(tenant, wanted))

    def _is_built_in(self, wanted: Reference) -> bool:
        return wanted.name in self._lent or (wanted.name in debian.BUILT_IN and wanted.tag in (None, LATEST))

    def describe(self, reference: str, tenant: str = TENANT) -> Template:
        """A bare name is described even if it has no `latest`."""
        wanted = names.parse(reference)
        if wanted.name == reference and self._releases and (own := self._releases.of(tenant, reference)):
            release: ReleaseRecord | None = self._releases.find(tenant, wanted) or own[0]
        else:
            release = self.find(reference, tenant)
        if release:
            return describe_built(self.releases, release, self.config(release.digest))
        if wanted.name not in debian.BUILT_IN:
            raise NotFound(f"there is no template {reference!r}", field="template")
        return describe_built_in(self.images, wanted.name)

    def templates(self, tenant: str = TENANT) -> list[Template]:
        own = self._releases.names(tenant) if self._releases else []
        return [self.describe(name, tenant) for name in [*debian.BUILT_IN, *own]]

    def config(self, digest: str) -> Config:
        try:
            return _read(self.image(digest))[0]
        except FileNotFoundError:  # a build's own sandbox has none here
            return Config()

    def shape(self, reference: str, tenant: str = TENANT) -> Shape:
        """The size that its sandboxes have unless they ask for another."""
        release = self.knows(reference, tenant) and self.find(reference, tenant)
        return self.config(release.digest).shape if release else Shape()

    def is_ready(self, reference: str, shape: Shape, tenant: str = TENANT) -> bool:
        release = self.find(reference, tenant)
        return bool(self.prepared(release, shape)) if release else (reference, shape) in self._origins

    def prepared(self, release: ReleaseRecord, shape: Shape) -> Origin | None:
        return self._origins.get((_identity(release), shape))

    async def origin(self, reference: str, shape: Shape, tenant: str = TENANT) -> Origin:
        if origin := self._lent.get(reference) or self._origins.get((reference, shape)):
            return origin
        if release := self.find(reference, tenant):
            origin = await self.origin_of(release, shape)
            return replace(origin, template=f"{release.name}:{names.parse(reference).tag or LATEST}")
        image, _ = await asyncio.gather(self.locate(reference), self.runtime())
        origin = self._origins[reference, shape] = await self.save(names.parse(reference).name, image, shape)
        return origin

    async def origin_of(self, release: ReleaseRecord, shape: Shape, starter: Starter | None = None) -> Origin:
        if (key := (_identity(release), shape)) not in self._origins:
            with self.pin(release.digest):
                image = self.image(release.digest)
                self._origins[key] = await self.save(release.name, image, shape, starter or self.starter(release))
        return self._origins[key]

    async def plain_origin(self, reference: str, shape: Shape) -> Origin:
        """For the `NAME@DIGEST` of a sandbox or a snapshot, whose template may be gone. No start command is run."""
        name, _, digest = names.parse(reference)
        if (key := (("plain", reference), shape)) not in self._origins:
            self._origins[key] = await self.save(name, self.image(digest or ""), shape)
        return self._origins[key]

    async def save(self, name: str, image: Path, shape: Shape, starter: Starter | None = None) -> Origin:
        choice, config = await self.runtime(), self.config_of(name, image)
        blueprint = Blueprint(shape, image, await initramfs.prepare(self.images, choice.driver.jail.kit))
        saved = await self.jobs.shared(
            (blueprint, choice.driver, config.start and starter and starter.owner),
            f"{name if name in debian.BUILT_IN else 'a template'} with {shape.vcpu} vCPU and {shape.memory_mib} MiB",
            lambda report: origins.save(self.images, choice.driver, blueprint, config, self.roots, report, starter),
            remember=False,
        )
        return Origin(f"{name}:{LATEST}", choice.driver, blueprint, saved)

    @staticmethod
    def config_of(name: str, image: Path) -> Config:
        return _read(image, name if name in debian.BUILT_IN else "base")[0]

    async def locate(self, reference: str, tenant: str = TENANT) -> Path:
        """A template's image. A built-in one is built if need be."""
        if release := self.find(reference, tenant):
            return self.image(release.digest)
        name, _, digest = names.parse(reference)
        if name not in debian.BUILT_IN:
            raise NotFound(f"there is no template {reference!r}", field="template")
        if digest is None:
            return await self._build(name) / "image"
        for image in self.images.glob(f"roots/{digest.removeprefix('sha256:')}*/image"):
            if not _read(image)[0].layered:  # one that is belongs to some tenant
                return image
        raise NotFound(f"the template {name} has no release {digest}", field="template")

    @contextmanager
    def lend(self, origin: Origin) -> Iterator[str]:
        """Lets a sandbox be made from an origin that is no template, by the name that this gives."""
        self._lent[name := f"build-{os.urandom(16).hex()}"] = origin
        try:
            yield name
        finally:
            del self._lent[name]

    @contextmanager
    def pin(self, digest: str) -> Iterator[None]:
        self.pinned[digest] += 1
        try:
            yield
        finally:
            self.pinned -= Counter([digest])

    async def update(self, reference: str) -> None:
        """Build the kit and a template again from today's packages. Existing sandboxes keep the old ones."""
        if (name := names.parse(reference).name) not in debian.BUILT_IN:
            raise InvalidRequest(f"{name} is not built in; build it again to update it", field="update")
        self.jobs.forget()
        await asyncio.gather(self._kit(update=True), self._build(name, update=True))
        self.forget()

    def forget(self, digests: Collection[str] | None = None) -> None:
        """What has been prepared: all of it, or that of some images."""
        if digests is None:
            self.jobs.forget()
        for key in [key for key, origin in self._origins.items() if digests is None or origin.digest in digests]:
            del self._origins[key]

    def in_use(self) -> list[Origin]:
        return list(self._origins.values())

    async def runtime(self) -> runtimes.Choice:
        async def choose(report: Report) -> runtimes.Choice:
            jail = self._jail(await self._kit())
            report("choosing")
            source = self._settings.firecracker.source()
            return await runtimes.choose(self._settings.runtime, self.exposed, jail, self.images, source)

        return await self.jobs.shared("runtime", "runtime", choose)

    async def driver(self, name: str, tools: str) -> Driver:
        """With the kit that made a VM, or if that was on another machine, with ours."""
        kit_id, _, release = tools.partition("+")
        own = self.images / "kits" / kit_id
        jail = self._jail(kit.Kit(own) if kit_id and own.exists() else await self._kit())
        return runtimes.driver_named(name, jail, self.images, release)

    def image(self, digest: str) -> Path:
        return self.images / "roots" / digest.removeprefix("sha256:") / "image"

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


def _identity(release: ReleaseRecord) -> tuple[str, ...]:
    return release.tenant, release.name, release.digest
