"""The kit: Debian's QEMU, kernel, Python and disk tools, unpacked into the state folder.

Nothing of the host's is used, so upgrading the host changes no VM and breaks no saved one.
"""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

import zstandard

from podbay.errors import OperationFailed
from podbay.machine import builds, modules, tools

_PACKAGES = (
    "qemu-system-x86",
    "linux-image-cloud-amd64",
    "python3-minimal",
    "libpython3-stdlib",
    "busybox-static",
    "e2fsprogs",
    "erofs-utils",
    "nftables",
    "util-linux",
)
_UNUSED = ("boot", "dev", "etc", "tmp", "var", "usr/share/doc", "usr/share/man", "usr/share/locale", "usr/lib/udev")


@dataclass(frozen=True)
class Kit:
    root: Path

    @property
    def id(self) -> str:
        return self.root.name

    @property
    def kernel(self) -> Path:
        return self.root / "vmlinux"

    @property
    def modules(self) -> Path:
        return self.root / "modules.erofs"

    def mounts(self, *paths: str) -> list[str]:
        """Bubblewrap's arguments for a root that has the kit's libraries and the given paths, read-only."""
        arguments = ["--symlink", "usr/lib", "/lib", "--symlink", "usr/lib/x86_64-linux-gnu", "/lib64"]
        for path in ("/usr/lib/x86_64-linux-gnu", *paths):
            arguments += ["--ro-bind", f"{self.root}{path}", path]
        return arguments

    def unjailed(self, program: str) -> list[str]:
        """The command line that runs one of the kit's programs with the host's own root."""
        libraries = f"{self.root}/usr/lib/x86_64-linux-gnu"
        return [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", libraries, f"{self.root}{program}"]

    async def run(self, argv: Sequence[str], folder: Path, *, stdin: int = DEVNULL) -> None:
        """Run one of the kit's programs, with `folder` as /out and no other sight of the host."""
        jail = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--clearenv", *self.mounts("/usr")]
        jail += ["--dev", "/dev", "--proc", "/proc", "--bind", str(folder), "/out", "--setenv", "TMPDIR", "/out"]
        await tools.run(argv[0], [*jail, *argv], stdin=stdin)


def _pointer(images: Path) -> Path:
    return images / "kits" / f"current-{builds.fingerprint(tools.SUITE, _PACKAGES, _UNUSED, modules.BUILD)}"


def installed(images: Path) -> Kit | None:
    return Kit(_pointer(images).resolve()) if _pointer(images).exists() else None


async def prepare(images: Path, mirror: str | None, report: builds.Report, *, update: bool = False) -> Kit:
    async def build(folder: Path) -> str:
        options = ["--mode=chrootless", "--variant=extract", f"--include={','.join(_PACKAGES)}"]
        await tools.bootstrap(options, folder, mirror, report)
        await Kit(folder).run(["/usr/bin/busybox", "sh", "-ec", modules.BUILD], folder)
        return await asyncio.to_thread(_finish, folder)

    return Kit(await builds.release(_pointer(images), build, update=update))


def _finish(folder: Path) -> str:
    # The VMMs boot the ELF kernel, which is a zstd frame inside the compressed image.
    image = next(folder.glob("boot/vmlinuz-*")).read_bytes()
    if (start := image.find(zstandard.FRAME_HEADER)) < 0:
        raise OperationFailed("Debian's kernel is not compressed with zstd, so this release of Podbay cannot boot it")
    (folder / "vmlinux").write_bytes(zstandard.ZstdDecompressor().decompressobj().decompress(image[start:]))
    for name in _UNUSED:
        shutil.rmtree(folder / name, ignore_errors=True)
    files = sorted(path for path in folder.rglob("*") if not path.is_symlink() and path.is_file())
    for path in files:
        path.chmod(path.stat().st_mode & 0o755 | 0o644)  # no set-uid programs, and readable by a VMM's own uid
    return builds.digest(*files)[:24]
