"""What takes disk space, and freeing what nothing needs."""

from __future__ import annotations

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from typing_extensions import TypedDict

from podbay.errors import Conflict
from podbay.machine.driver import MIB
from podbay.machine.threads import in_thread
from podbay.sandboxes.fleet import Fleet
from podbay.store.templates import ReleaseRecord, TemplateLedger
from podbay.templates.cache import Cache

# How many of a template's releases that have no tag stay, for going back to.
_UNTAGGED = 2
# The tenant and key under which the cache names the tools and the saved machine of the last build.
WORKSHOP = ("", "workshop")


class Usage(TypedDict):
    sandboxes: int
    snapshots: int
    volumes: int
    templates: int
    builds: int
    free: int


def builds_folder(fleet: Fleet) -> Path:
    return fleet.host.folder.with_name("builds")


def build_cache(fleet: Fleet) -> Cache:
    return Cache(builds_folder(fleet) / "cache", TemplateLedger(fleet.ledger.database))


async def usage(fleet: Fleet) -> Usage:
    return Usage(
        sandboxes=await in_thread(_allocated, fleet.host.folder),
        snapshots=await fleet.snapshots.size(),
        volumes=await in_thread(_allocated, fleet.volumes.folder),
        templates=await in_thread(_allocated, fleet.catalog.images),
        builds=await in_thread(_allocated, builds_folder(fleet)),
        free=shutil.disk_usage(fleet.host.folder).free,
    )


def _allocated(root: Path) -> int:
    sizes = {}
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _held(fleet: Fleet) -> set[str]:
    """The names of the images, kits and saved machines that sandboxes, snapshots and builds stand on."""
    held = {*fleet.catalog.pinned, *fleet.pool.taking}
    for facts in [*(vars(sandbox.record) for sandbox in fleet.all()), *fleet.snapshots.every("about")]:
        held |= {facts["base"], facts["kit"].partition("+")[0], facts["template_digest"]}
    return {name.removeprefix("sha256:") for name in held}


def _set_aside(paths: Iterable[Path]) -> None:
    """Renamed first, so that none is ever found half removed."""
    for path in paths:
        with suppress(FileNotFoundError):
            path.rename(path.with_name(f".pruned-{os.urandom(8).hex()}"))


async def _sweep(fleet: Fleet) -> None:
    for path in list(fleet.catalog.images.glob("*/.pruned-*")):
        await in_thread(shutil.rmtree, path, ignore_errors=True)
    for path in list(builds_folder(fleet).glob(".pruned-*")):
        await in_thread(path.unlink, missing_ok=True)


def _spent(ledger: TemplateLedger, since: float) -> list[ReleaseRecord]:
    tagged, seen = {(tag.tenant, tag.name, tag.digest) for tag in ledger.tags()}, Counter[tuple[str, str]]()
    spent = []
    for release in ledger.releases():
        if (release.tenant, release.name, release.digest) not in tagged:
            seen[release.tenant, release.name] += release.listed
            if not release.listed or release.created_at < since or seen[release.tenant, release.name] > _UNTAGGED:
                spent.append(release)
    return spent


async def collect(fleet: Fleet, *, unused_since: float, spare_since: float) -> None:
    """Free old releases that have no tag, and old cached steps. What was used after `spare_since` stays."""
    catalog, ledger, gone = fleet.catalog, TemplateLedger(fleet.ledger.database), set[str]()
    # From here to the last rename nothing is awaited, so nothing can come to need what has been chosen.
    if spent := _spent(ledger, unused_since):
        held = _held(fleet)
        spent = [each for each in spent if each.digest.removeprefix("sha256:") not in held]
        catalog.releases.forget(spent)
        gone = {each.digest for each in spent} - {each.digest for each in ledger.releases()}
        machines = {each.machine for each in spent if each.digest in gone and each.machine}
        machines |= {origin.saved.name for origin in catalog.in_use() if origin.digest in gone}
        _set_aside(
            [*(catalog.image(each).parent for each in gone), *(catalog.images / "machines" / m for m in machines)]
        )
        catalog.forget(gone)
    kept = {(release.tenant, key) for release in ledger.releases(listed=True) for key in release.cached} | {WORKSHOP}
    budget = fleet.host.settings.templates.cache_mib * MIB
    build_cache(fleet).evict(unused_since=unused_since, budget=budget, spare_since=spare_since, kept=kept)
    await fleet.pool.empty(gone)
    await _sweep(fleet)


def _require_quiet(fleet: Fleet) -> None:
    if fleet.catalog.jobs.busy or fleet.host.in_scratch():
        raise Conflict("a template is being prepared or a sandbox imported; prune when that has finished")


def _in_use(fleet: Fleet) -> set[str]:
    names = _held(fleet)
    for release in TemplateLedger(fleet.ledger.database).releases():
        names |= {release.digest.removeprefix("sha256:"), release.machine}
    for origin in fleet.catalog.in_use():
        names |= {origin.saved.name, origin.blueprint.image.parent.name, origin.blueprint.initramfs.parent.name}
        names.add(origin.driver.jail.kit.id)
    return names


def _built(fleet: Fleet) -> list[Path]:
    kinds = ("kits", "roots", "machines", "agents", "probes", "workers")
    return [path for kind in kinds for path in (fleet.catalog.images / kind).glob("[0-9a-f]*")]


def images_in_use(fleet: Fleet) -> list[Path]:
    """With the links by which they are found, and the releases of Firecracker."""
    names = _in_use(fleet)
    return [path for path in _built(fleet) if path.resolve().name in names] + [
        *fleet.catalog.images.glob("firecracker/[!.]*")
    ]


async def prune(fleet: Fleet) -> None:
    await fleet.tidy()
    _require_quiet(fleet)
    await collect(fleet, unused_since=time.time(), spare_since=time.time())
    _require_quiet(fleet)
    # As in `collect`, nothing is awaited until the last rename.
    needed = _in_use(fleet) | {path.resolve().name for path in fleet.catalog.images.glob("*/current-*")}
    needed |= {*workshop.value} if (workshop := build_cache(fleet).get(*WORKSHOP)) else set()
    _set_aside(path for path in _built(fleet) if path.name not in needed and not path.is_symlink())
    fleet.catalog.jobs.forget()
    await _sweep(fleet)
