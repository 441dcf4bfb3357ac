"""Checks this host, and says how to mend what is missing. It changes none of the host's settings."""

from __future__ import annotations

import asyncio
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from podbay import prerequisites
from podbay import settings as configuration
from podbay.errors import PodbayError
from podbay.machine import kit, launcher, runtimes
from podbay.machine.driver import MIB, Shape
from podbay.machine.jail import Jail, Plan
from podbay.sandboxes.capacity import Room
from podbay.server import hardening
from podbay.settings import Settings
from podbay.templates import debian

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_SET_UP_MIB = 2048


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str
    advice: bool = False
    """Whether Podbay works as it is, but the host could be safer."""


def examine(home: Path) -> Iterator[Finding]:
    try:
        settings = configuration.load(home)
        yield Finding("settings", True, f"state is kept in {home}")
    except PodbayError as error:
        settings = Settings()
        yield Finding("settings", False, error.message)
    lacking = prerequisites.missing()
    yield _finding("host packages", prerequisites.advice(lacking) if lacking else None, "installed")
    yield _finding("namespaces", namespace_obstacle(), "this user can make them")
    yield _finding("tap devices", tap_obstacle(), "/dev/net/tun can be opened")
    images = (home / "images").resolve()
    prepared = debian.pointer(images, debian.BUILT_IN["base"]).exists()
    state = "prepared" if prepared else "built on first use, or by `podbay template prepare base`"
    yield _finding("base template", None if prepared else debian.obstacle(), state)
    yield _room(home, settings, prepared)
    yield from asyncio.run(_machines(images, settings))
    advice = list(hardening.review())
    try:
        advice.append(hardening.limits(settings.jail.policy()))
    except PodbayError as error:
        yield Finding("cgroup", False, error.message)
    yield from (Finding(name, True, detail, not followed) for name, followed, detail in advice)


def _finding(name: str, problem: str | None, otherwise: str) -> Finding:
    return Finding(name, problem is None, problem or otherwise)


def namespace_obstacle() -> str | None:
    flags = ["--net"] if launcher.is_privileged() else ["--user", "--map-root-user", "--net"]
    tried = subprocess.run(["unshare", *flags, "--mount", "true"], capture_output=True, text=True)
    if not tried.returncode:
        return None
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        return f"AppArmor restricts user namespaces. Run Podbay as root, or `sudo sysctl kernel.{_APPARMOR.name}=0`"
    advice = "raise the sysctl user.max_user_namespaces, or give this container CAP_SYS_ADMIN and CAP_NET_ADMIN"
    return f"they cannot be made ({tried.stderr.strip()}); {advice}"


def tap_obstacle() -> str | None:
    if not os.path.exists("/dev/net/tun"):
        return "there is no /dev/net/tun. Run `sudo modprobe tun`, or pass the device to this container"
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "this user may not open /dev/net/tun. Run `sudo chmod 666 /dev/net/tun`, which is its usual mode"
    return None


def _room(home: Path, settings: Settings, prepared: bool) -> Finding:
    folder = next(each for each in (home, *home.parents) if each.exists())
    free = shutil.disk_usage(folder).free // MIB
    tight = (
        f"set-up needs {_SET_UP_MIB} MiB of disk, and {free} are free" if not prepared and free < _SET_UP_MIB else None
    )
    return _finding(
        "room", tight or Room(folder, settings.limits).shortage(Shape()), f"{free // 1024} GiB of disk are free"
    )


async def _machines(images: Path, settings: Settings) -> list[Finding]:
    host = configuration.split_address(settings.listen)[0] if settings.listen else "localhost"
    exposed = not (host in ("localhost", "::1") or host.startswith("127."))
    obstacle, findings = runtimes.kvm_obstacle(), []
    try:
        runtimes.require_consent(settings.runtime, exposed, obstacle)
        if (installed := kit.installed(images)) is None:
            emulated = obstacle or settings.runtime == runtimes.EMULATED
            name, reason = runtimes.EMULATED if emulated else "KVM", obstacle or "to be proved on first use"
        else:
            jail = Jail(installed)
            try:
                findings.append(await _try_jail(jail))
                choice = await runtimes.choose(settings.runtime, exposed, jail, images, settings.firecracker.source())
            finally:
                jail.close()
            name, reason = choice.driver.name, choice.reason
    except PodbayError as error:
        return [*findings, Finding("runtime", False, error.message)]
    return [*findings, Finding("runtime", True, f"{name}: {reason}")]


async def _try_jail(jail: Jail) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        try:
            said, reason = await jail.run(
                Path(folder), Plan(["/usr/bin/busybox", "echo", "jailed"], ["/usr/bin/busybox"])
            )
        except PodbayError as error:
            return Finding("jail", False, error.message.partition(". `podbay doctor`")[0])
    return _finding("jail", None if b"jailed" in said else reason, "a program has run in one")
