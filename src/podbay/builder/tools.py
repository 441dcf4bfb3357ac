"""The root file system of a build's VM: the worker, and what it needs from the kit."""

from __future__ import annotations

import shutil
from pathlib import Path

from podbay.machine import builds
from podbay.machine.kit import Kit
from podbay.templates.images import Config, Ready, Start

ADDRESS = "/run/worker"
CONFIG = Config(
    env={"PYTHONPATH": "/opt"},
    start=Start(
        command=["python3", "-SB", "-m", "podbay.worker", ADDRESS],
        ready=Ready(command=["busybox", "grep", "-q", f" 00010000 .* {ADDRESS}", "/proc/net/unix"]),  # it is listening
    ),
)

_PACKAGE = Path(__file__).parent.parent
_SHARED = ("wire.py", "linux.py", "guest/disk.py", "guest/layers.py", "guest/users.py")
# Run by the kit's Python.
_COLLECT = """
import compileall, glob, os, py_compile, re, shutil, subprocess, sysconfig
root, libraries, standard = "/out/root", "/usr/lib/x86_64-linux-gnu", sysconfig.get_path("stdlib")
programs = [f"/usr/bin/{name}" for name in ("python3", "mkfs.erofs", "tar", "cp", "chmod", "chown", "busybox")]
loader = f"{libraries}/ld-linux-x86-64.so.2"
files = {*programs, loader, f"{libraries}/libgcc_s.so.1"}  # a thread that exits loads the last
for binary in programs + glob.glob(f"{standard}/lib-dynload/_[bchls]*.so"):
    needed = subprocess.run([loader, "--list", binary], capture_output=True, text=True).stdout
    files |= {f"{libraries}/{name}" for name in re.findall(r"(lib[^/\\s]+) => /", needed)}
shutil.copytree(standard, root + standard, ignore_dangling_symlinks=True, symlinks=True)
for path in files:
    os.makedirs(os.path.dirname(root + path), exist_ok=True)
    shutil.copy(path, root + path)
os.symlink(libraries, f"{root}/lib64")
os.symlink("usr/lib", f"{root}/lib")
unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
compileall.compile_dir(root, quiet=2, stripdir=root, prependdir="/", invalidation_mode=unchecked)
subprocess.run(["/usr/bin/mkfs.erofs", "--quiet", "--all-root", "/out/layer", root], check=True)
"""


async def prepare(images: Path, kit: Kit) -> Path:
    """Returns an EROFS, in a folder whose name could be an image's digest."""
    paths = [*(_PACKAGE / name for name in _SHARED), *sorted(_PACKAGE.glob("worker/*.py"))]
    sources = {str(path.relative_to(_PACKAGE)): path.read_bytes() for path in paths}

    async def build(folder: Path) -> None:
        for name, source in sources.items():
            (target := folder / "root/opt/podbay" / name).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source)
        await kit.run(["/usr/bin/python3", "-ISB", "-c", _COLLECT], folder)
        shutil.rmtree(folder / "root")

    name = builds.fingerprint(kit.id, sources, _COLLECT, CONFIG).ljust(64, "0")
    return await builds.once(images / "workers" / name, build) / "layer"
