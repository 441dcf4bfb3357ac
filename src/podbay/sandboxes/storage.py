"""What takes disk space, and freeing what nothing needs."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from typing_extensions import TypedDict

from podbay.errors import Conflict
from podbay.machine.threads import in_thread
from podbay.sandboxes.fleet import Fleet


class Usage(TypedDict):
    sandboxes: int
    snapshots: int
    volumes: int
    templates: int
    free: int


async def usage(fleet: Fleet) -> Usage:
    return Usage(
        sandboxes=await in_thread(_allocated, fleet.host.folder),
        snapshots=await fleet.snapshots.size(),
        volumes=await in_thread(_allocated, fleet.volumes.folder),
        templates=await in_thread(_allocated, fleet.catalog.images),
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


async def prune(fleet: Fleet) -> None:
    await fleet.tidy()
    if fleet.catalog.jobs.busy or fleet.host.in_scratch():
        raise Conflict("a template is being prepared or a sandbox imported; prune when that has finished")
    # From here to the last rename nothing is awaited, so nothing can come to need what has been chosen.
    needed = {path.resolve().name for path in fleet.catalog.images.glob("*/current-*")}
    for facts in [*(vars(sandbox.record) for sandbox in fleet.all()), *fleet.snapshots.every("about")]:
        needed |= {facts["base"], facts["kit"].partition("+")[0], facts["template_digest"].removeprefix("sha256:")}
    for origin in fleet.catalog.in_use():
        needed |= {origin.saved.name, origin.blueprint.image.parent.name, origin.blueprint.initramfs.parent.name}
        needed.add(origin.driver.jail.kit.id)
    kinds = ("kits", "roots", "machines", "agents", "probes")
    found = [path for kind in kinds for path in (fleet.catalog.images / kind).glob("[0-9a-f]*")]
    # Renamed first, so that none is ever found half removed.
    for path in found:
        if path.name not in needed and not path.is_symlink():
            path.rename(path.with_name(f".pruned-{os.urandom(8).hex()}"))
    fleet.catalog.jobs.forget()
    for path in list(fleet.catalog.images.glob("*/.pruned-*")):
        await in_thread(shutil.rmtree, path, ignore_errors=True)
