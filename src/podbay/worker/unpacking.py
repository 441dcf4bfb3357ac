"""Layers from an image's archives, and from a snapshot's disk."""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import stat
import tarfile
from contextlib import suppress
from typing import IO

from podbay.wire import Json
from podbay.worker import roots, streams
from podbay.worker.reports import Failed, call, report

_WHITEOUT, _OPAQUE, _XATTR = ".wh.", ".wh..wh..opq", "SCHILY.xattr."
_DEVICES = {tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK, tarfile.FIFOTYPE: stat.S_IFIFO}
_CONVERT = ("mkfs.erofs", "--quiet", "--tar=f", "--aufs", "--sort=none", "-Enoinline_data", roots.OUTPUT)


def unpack_layer(request: Json) -> Json:
    """Nearly every archive converts in one pass, with no look at the layers below. The rest are applied over them."""
    with streams.open_input(*request["archive"]) as archive, open(f"{roots.WORK}/names", "w+b") as listing:
        with open(os.devnull, "wb") as nowhere:
            converted = streams.feed(streams.decompressed(archive), [(_CONVERT, nowhere), (("tar", "-t"), listing)])
        listing.seek(0)
        names = {name.removeprefix("./").strip("/") for name in os.fsdecode(listing.read()).split("\n")} - {"", "."}
    if converted and _stands_alone(names, bottom=not request["layers"]):
        return roots.locate_output() if names else roots.layer_of(roots.new_folder())
    report(output="applying a layer file by file, since it leans on those below it\n")
    root = roots.Root(request["layers"])
    with streams.open_input(*request["archive"]) as archive, root.entered():
        try:
            _apply(streams.decompressed(archive))
        except tarfile.TarError as error:
            raise Failed(f"the layer is not a tar archive, or is damaged: {error}") from None
    return root.as_layer()


def _stands_alone(names: set[str], *, bottom: bool) -> bool:
    """Not if a folder's mode and owner are left to a lower layer, or a path is both removed and made again."""
    for name in names:
        folder, _, base = name.rpartition("/")
        if base.startswith(_WHITEOUT) and (bottom or posixpath.join(folder, base[len(_WHITEOUT) :]) in names):
            return False
        if ".." in name.split("/") or (folder and folder not in names):
            return False
    return True


def _apply(source: IO[bytes]) -> None:
    made, folders = {"/"}, []
    with tarfile.open(fileobj=source, mode="r|", bufsize=64 * 1024) as archive:
        for member in archive:
            folder, name = posixpath.split(posixpath.normpath("/" + member.name.lstrip("/")))
            path = posixpath.join(folder := os.path.realpath(folder), name)
            if name == _OPAQUE:
                _hide(folder, made | {folder})
            elif name.startswith(_WHITEOUT):
                _hide(posixpath.join(folder, name[len(_WHITEOUT) :]), made)
            elif name:
                os.makedirs(folder, exist_ok=True)
                _make(archive, member, path)
                folders += [(path, member.mtime)] * member.isdir()
                while path not in made:
                    made.add(path)
                    path = posixpath.dirname(path)
    for path, time in folders:
        with suppress(OSError):
            os.utime(path, (time, time), follow_symlinks=False)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    if os.path.lexists(path):
        (shutil.rmtree if is_folder(path) else os.unlink)(path)


def _hide(path: str, made: set[str]) -> None:
    """A whiteout removes only what lower layers have, wherever in its archive it comes."""
    if path not in made:
        remove(path)
    elif is_folder(path):
        for name in os.listdir(path):
            _hide(posixpath.join(path, name), made)


def _make(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    if not (member.isdir() and is_folder(path)):
        remove(path)
    if member.islnk():
        os.link(posixpath.join("/", member.linkname), path, follow_symlinks=False)
        return
    if member.isdir():
        os.makedirs(path, exist_ok=True)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.type in _DEVICES:
        os.mknod(path, _DEVICES[member.type], os.makedev(member.devmajor, member.devminor))
    elif contents := archive.extractfile(member):
        with open(path, "wb") as file:
            shutil.copyfileobj(contents, file, streams.PIECE)
    # In this order, since a change of owner clears set-id bits and capabilities.
    os.lchown(path, member.uid, member.gid)
    if not member.issym():
        os.chmod(path, member.mode)
    for key, value in member.pax_headers.items():
        if key.startswith(_XATTR):
            try:
                os.setxattr(path, key[len(_XATTR) :], os.fsencode(value), follow_symlinks=False)
            except OSError as error:
                if error.errno not in (errno.ENOTSUP, errno.EPERM):  # such as those of macOS
                    raise
    os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


def salvage_disk(request: Json) -> Json:
    """A sandbox's disk holds an overlay's upper layer. It is copied first, since its journal has to be replayed."""
    with open(path := f"{roots.WORK}/disk", "wb") as disk:
        disk.truncate(request["disk"][1])
        for start, end in request["extents"]:
            disk.seek(start)
            with streams.open_input(request["disk"][0] + start, end - start) as source:
                shutil.copyfileobj(source, disk, streams.PIECE)
    with open("/proc/sys/kernel/modprobe") as setting:
        call(setting.read().strip(), "loop")
    call("busybox", "mount", "-t", "ext4", "-o", "loop", path, folder := roots.new_folder())
    return roots.layer_of(f"{folder}/files")
