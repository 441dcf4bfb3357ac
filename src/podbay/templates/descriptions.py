"""Templates, as listings show them."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from podbay.machine.driver import Shape
from podbay.store.templates import ReleaseRecord, TagRecord
from podbay.templates import debian
from podbay.templates.images import Config
from podbay.templates.releases import Releases


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    digest: str | None = None
    """None until it has been prepared."""
    size_bytes: int | None = None
    created_at: float | None = None
    updated_at: float | None = None
    shape: Shape = field(default_factory=Shape)
    releases: list[ReleaseRecord] = field(default_factory=list)
    """Newest first. A built-in template has none."""
    tags: list[TagRecord] = field(default_factory=list)


def describe_built_in(images: Path, name: str) -> Template:
    recipe = debian.BUILT_IN[name]
    image = debian.pointer(images, recipe).resolve() / "image"
    if not image.exists():
        return Template(name, recipe.description)
    status = image.stat()
    digest, built = f"sha256:{image.parent.name}", status.st_mtime
    return Template(name, recipe.description, digest, status.st_size, built, built)


def describe_built(releases: Releases, release: ReleaseRecord, config: Config) -> Template:
    every, description = releases.of(release.tenant, release.name), ""
    if command := config.start and config.start.command:
        description = f"runs {command if isinstance(command, str) else shlex.join(command)}"[:100]
    return Template(
        release.name,
        description,
        release.digest,
        release.size_bytes,
        every[-1].created_at,
        every[0].created_at,
        config.shape,
        every,
        releases.ledger.tags(tenant=release.tenant, name=release.name),
    )
