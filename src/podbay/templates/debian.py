"""Builds the root file system of a built-in template from Debian's packages."""

from __future__ import annotations

import asyncio
import os
import pwd
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from podbay.errors import FailedPrecondition
from podbay.machine import builds, tools
from podbay.machine.kit import Kit
from podbay.templates import browser, docker, interpreter

_SETUP = """
useradd --create-home --shell /bin/bash --uid 1000 --groups sudo user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
cat > /etc/pip.conf <<END
[global]
break-system-packages = true
root-user-action = ignore
disable-pip-version-check = true
END
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED /etc/hostname /etc/resolv.conf
"""
_DPKG_OPTIONS = (
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/locale/*",
    "force-unsafe-io",
)


@dataclass(frozen=True)
class Recipe:
    description: str
    packages: str
    warm_up: tuple[str, ...]
    """Commands run before the machine is saved. What they read is then in memory that all its copies share."""
    start: str | None = None
    """What brings its service back when a sandbox has been booted from its disk."""


_BASE = Recipe(
    "Debian 13 with Python, pip, Node, npm, git and curl",
    "python3 python-is-python3 python3-pip python3-venv nodejs npm git curl ca-certificates iproute2 procps sudo "
    "less netbase",
    ("bash -lc 'ls; cat /etc/passwd; git --version'", "python3 -c 'import json, re, subprocess'"),
)
BUILT_IN = {
    "base": _BASE,
    "code-interpreter-v1": Recipe(
        "base, with a running Jupyter kernel, numpy, pandas, matplotlib and Pillow",
        f"{_BASE.packages} {interpreter.PACKAGES}",
        (*_BASE.warm_up, *interpreter.warm_up()),
    ),
    "browser": Recipe(
        "base, with a running Chromium that listens for CDP on port 9222",
        f"{_BASE.packages} {browser.PACKAGES}",
        (*_BASE.warm_up, *browser.WARM_UP),
        browser.START,
    ),
    "docker": Recipe(
        "base, with a running Docker daemon, Buildx and Compose",
        f"{_BASE.packages} {docker.PACKAGES}",
        (*_BASE.warm_up, *docker.WARM_UP),
        docker.START,
    ),
}


def pointer(images: Path, recipe: Recipe) -> Path:
    return images / "roots" / f"current-{builds.fingerprint(tools.SUITE, recipe.packages, _SETUP, _DPKG_OPTIONS)}"


def obstacle() -> str | None:
    """Installing packages gives files to many owners, so an ordinary user needs a range of ids to lend them."""
    if os.geteuid() == 0:
        return None
    name = pwd.getpwuid(os.geteuid()).pw_name
    tables = [Path(f"/etc/sub{kind}id") for kind in "ug"]
    if all(table.exists() and f"\n{name}:" in f"\n{table.read_text()}" for table in tables):
        return None
    ids = "200000000-200065535"
    return f"{name} has no subordinate ids. Run `sudo usermod --add-subuids {ids} --add-subgids {ids} {name}`"


async def prepare(
    images: Path,
    recipe: Recipe,
    kit: Callable[[], Awaitable[Kit]],
    mirror: str | None,
    report: builds.Report,
    update: bool,
) -> Path:
    """Returns a folder that is named by the digest of the file `image` in it."""

    async def install(writer: int) -> None:
        options = ["--mode=unshare", "--variant=minbase", "--format=tar", f"--include={recipe.packages}"]
        options += [f"--dpkgopt={option}" for option in _DPKG_OPTIONS]
        options.append(f'--customize-hook=chroot "$1" sh -ec {shlex.quote(_SETUP)}')
        try:
            await tools.bootstrap(options, "-", mirror, report, stdout=writer)
        finally:
            os.close(writer)

    async def build(folder: Path) -> str:
        if reason := obstacle():
            raise FailedPrecondition(reason)
        reader, writer = os.pipe()
        installing = asyncio.create_task(install(writer))
        try:
            try:
                await (await kit()).run(
                    ["/usr/bin/mkfs.erofs", "--quiet", "--tar=f", "/out/image"], folder, stdin=reader
                )
            finally:
                os.close(reader)
                if installing.done():  # its failure is the cause of any other
                    installing.result()
            await installing
        finally:
            installing.cancel()
            await asyncio.gather(installing, return_exceptions=True)
        (folder / "image").chmod(0o644)
        return await asyncio.to_thread(builds.digest, folder / "image")

    return await builds.release(pointer(images, recipe), build, update=update)
