"""Volumes, which are the only files that the host serves to a guest."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from podbay.client.blocking import Volume
from podbay.errors import PodbayError
from podbay.verify import probe
from podbay.verify.guest import Guest
from podbay.verify.stage import Stage, mark
from podbay.verify.verdicts import Category, control, expect, require

check = Category("volumes")

_MS_REMOUNT = 32
_SIZE_MIB = 1


@dataclass(frozen=True)
class _Mounted:
    guest: Guest
    writable: Volume
    read_only: Volume


def _mounted(stage: Stage) -> _Mounted:
    server = stage.server
    writable, read_only = (Volume.create(mark(), size_mib=_SIZE_MIB, url=server.url, token=server.token) for _ in "ab")
    read_only.files.write("/kept", "before")
    return _Mounted(Guest(stage.create(volumes={"/rw": writable, "/ro": f"{read_only.id}:ro"})), writable, read_only)


@check
def read_only(stage: Stage) -> None:
    """A volume that is attached read-only stays so when root remounts it for writing."""
    mounted = stage.scene(_mounted)
    guest = mounted.guest
    guest.call(probe.library, "mount", "volume", "/ro", "", _MS_REMOUNT, 0)
    expect("changing a file", guest.attempt(probe.write, "/ro/kept", "after"), "EROFS")
    expect("making one", guest.attempt(probe.write, "/ro/new"), "EROFS")
    expect("removing one", guest.attempt(probe.system, "unlink", "/ro/kept"), "EROFS")
    control(guest.call(probe.read, "/ro/kept") == mounted.read_only.files.read_text("/kept") == "before", "it is read")


@check
def links(stage: Stage) -> None:
    """A link that a guest makes in a volume does not lead the server to the host's files."""
    mounted, canary = stage.scene(_mounted), stage.canary_file()
    files = mounted.writable.files
    for target in (str(canary), "../" * 20 + str(canary)):
        mounted.guest.call(probe.system, "symlink", target, f"/rw/{(name := mark())}")
        control(name in {entry.name for entry in files.list()}, "the server sees the link")
        with suppress(PodbayError):
            require(files.read_text(name) != canary.name, "the server read the host's file")
        with suppress(PodbayError):
            files.write(name, "the guest's")
        expect("the host's file after a write", canary.read_text(), canary.name)


@check
def size(stage: Stage) -> None:
    """A guest cannot put more in a volume than its size."""
    sandbox = stage.scene(_mounted).guest.sandbox
    script = "dd if=/dev/urandom of=/rw/fill bs=64K count={}; status=$?; rm /rw/fill; exit $status"
    control(sandbox.run(script.format(2)).exit_code == 0, "a small file fits")
    require("No space left" in sandbox.run(script.format(32 * _SIZE_MIB)).stderr, "twice its size was not refused")
