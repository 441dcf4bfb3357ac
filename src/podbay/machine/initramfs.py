"""The guest's first file system: the agent, just enough of the kit's Python to run it, and the kernel's drivers.

The kernel cannot evict an initramfs, so the agent's code stays in memory however short of it the guest gets.
"""

from __future__ import annotations

import asyncio
import lzma
import re
import shutil
from pathlib import Path

from podbay.machine import builds
from podbay.machine.kit import Kit

_PACKAGE = Path(__file__).parent.parent
_MODULES = (
    "virtio_mmio",
    "virtio_blk",
    "virtio_net",
    "virtio-rng",
    "vmw_vsock_virtio_transport",
    "erofs",
    "overlay",
    "dm-mod",
)
_INIT = """#!/usr/bin/python3 -PS
import sys
sys.path.append("/agent")
from podbay.guest.main import main
main()
"""
# Run by the kit's Python: import the agent, then copy whatever that took, with the sources compiled.
_COLLECT = """
import os, sys
sys.path.append("/out/source")
import podbay.guest.main, encodings.ascii, encodings.idna
files = {getattr(module, "__file__", None) for module in list(sys.modules.values())} - {None}
files |= {line.split()[-1] for line in open("/proc/self/maps") if " /usr/" in line}
import py_compile, shutil
libraries = "/usr/lib/x86_64-linux-gnu"
files |= {link.path for link in os.scandir(libraries) if link.is_symlink() and os.path.realpath(link.path) in files}
for source in files | {"/usr/bin/busybox", "/usr/bin/python3"}:
    inside = source.replace("/out/source", "/agent")
    os.makedirs(os.path.dirname("/out/root" + inside), exist_ok=True)
    if source.endswith(".py"):
        py_compile.compile(source, f"/out/root{inside}c", inside, doraise=True, optimize=2)
    else:
        shutil.copy(source, "/out/root" + inside, follow_symlinks=False)
os.symlink(libraries, "/out/root/lib64")
os.symlink("usr/lib", "/out/root/lib")
"""
# QEMU loads it just under the top of memory, where the firmware has put the ACPI tables. Only if its size is a whole
# number of pages does it leave them the last page; otherwise it may overwrite them, and the kernel hangs.
_ARCHIVE = """cd /out/root && /usr/bin/busybox find . | /usr/bin/busybox cpio -o -H newc -R 0:0 |
/usr/bin/busybox dd of=/out/initramfs bs=4096 iflag=fullblock conv=sync"""


async def prepare(images: Path, kit: Kit) -> Path:
    paths = [_PACKAGE / "wire.py", _PACKAGE / "linux.py", *sorted(_PACKAGE.glob("guest/*.py"))]
    sources = {str(path.relative_to(_PACKAGE)): path.read_bytes() for path in paths} | {"__init__.py": b""}

    async def build(folder: Path) -> None:
        (folder / "source/podbay/guest").mkdir(parents=True)
        for name, source in sources.items():
            (folder / "source/podbay" / name).write_bytes(source)
        await kit.run(["/usr/bin/python3", "-ISB", "-c", _COLLECT], folder)
        (folder / "root/init").write_text(_INIT)
        (folder / "root/init").chmod(0o755)
        await asyncio.to_thread(_add_modules, kit, folder / "root/modules")
        await kit.run(["/usr/bin/busybox", "sh", "-c", _ARCHIVE], folder)
        shutil.rmtree(folder / "root")
        shutil.rmtree(folder / "source")

    name = builds.fingerprint(kit.id, sources, _MODULES, _INIT, _COLLECT, _ARCHIVE)
    return await builds.once(images / "agents" / name, build) / "initramfs"


def _add_modules(kit: Kit, target: Path) -> None:
    """Unpack the modules and those that they need, named so that they sort in the order of loading."""
    available = {_plain(path.name.split(".")[0]): path for path in kit.root.glob("usr/lib/modules/**/*.ko.xz")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        # One that is missing is built in.
        if name in available and name not in ordered:
            module = lzma.decompress(available[name].read_bytes())
            for needed in re.findall(rb"\0depends=([\w,-]*)\0", module)[0].decode().split(","):
                add(_plain(needed))
            ordered[name] = module

    # EROFS asks for its checksum by name at run time, so no dependency records it.
    for name in ("crc32c_generic", *_MODULES):
        add(_plain(name))
    target.mkdir()
    for position, (name, module) in enumerate(ordered.items()):
        (target / f"{position:02}-{name}.ko").write_bytes(module)


def _plain(name: str) -> str:
    return name.replace("-", "_")
