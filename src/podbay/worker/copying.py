"""`COPY`, `ADD` and `WORKDIR`.

Programs written in C gather the sources in a folder inside the root. They are then renamed into place, which for a new
folder is one call however much it holds.
"""

from __future__ import annotations

import glob
import hashlib
import os
import posixpath
import shutil
import tarfile

from podbay.guest import users
from podbay.wire import Json
from podbay.worker import roots, streams
from podbay.worker.reports import Failed, call
from podbay.worker.unpacking import is_folder, remove

_STAGING = "/.podbay-staging"
_EXTRACT = ("tar", "-x", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--warning=none", "-C")


def extract(archive: list[int], folder: str) -> None:
    with streams.open_input(*archive) as source:
        call(*_EXTRACT, folder, stdin=source)


def copy(request: Json) -> Json:
    root = roots.Root(request["layers"])
    with root.entered():
        owner = users.find(request["owner"]) if request["owner"] else None
        start = request["workdir"] or users.find(request["user"]).home
        destination = posixpath.join(start, request["destination"])
    os.mkdir(staging := root.path + _STAGING)
    names = _gather(request, staging)
    if not names:
        raise Failed("nothing matches its sources")
    if request["mode"]:
        call("chmod", "-R", "--", request["mode"], staging)
    for number in request["extract"]:
        _open_if_archive(f"{staging}/{number}")
    if owner and (owner.uid or owner.gid or "stage" in request):
        call("chown", "-hR", f"+{owner.uid}:+{owner.gid}", staging)
    into = len(names) > 1 or posixpath.basename(destination) in ("", ".", "..")
    with root.entered():
        for number, name in enumerate(names):
            source, target = f"{_STAGING}/{number}", destination
            if name.startswith("/") or (not is_folder(source) and (into or os.path.isdir(target))):
                target = posixpath.join(target, name.lstrip("/"))
            _make_folders(posixpath.dirname(target := os.path.realpath(target)), owner)
            _merge(source, target, top=True)
        shutil.rmtree(_STAGING)
    return root.as_layer()


def _gather(request: Json, staging: str) -> list[str]:
    """Number the sources from 0, and return their names. A name that starts with a slash keeps its parents."""
    if "stage" in request:
        return _from_stage(request, staging)
    extract(request["archive"], staging)
    for number, url in request["urls"]:
        _download(url, f"{staging}/{number}", request["checksum"])
    return list(request["names"])


def _from_stage(request: Json, staging: str) -> list[str]:
    stage, found = roots.Root(request["stage"]), list[tuple[str, str]]()
    with stage.entered():
        for source in request["sources"]:
            path = posixpath.join("/", source)
            matches = (
                [path] if os.path.exists(path) else sorted(glob.glob(path.replace("[^", "[!"), include_hidden=True))
            )
            if not matches and not glob.has_magic(path):
                raise Failed(f"the stage has no {path}")
            found += [(each.rstrip("/"), os.path.realpath(each) if os.path.exists(each) else each) for each in matches]
    for number, (_, path) in enumerate(found):
        call("cp", "-aT", stage.path + path, f"{staging}/{number}")
    return [name if request["parents"] else posixpath.basename(name) for name, _ in found]


def _download(url: str, path: str, checksum: str | None) -> None:
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=300) as reply, open(path, "w+b") as file:
            shutil.copyfileobj(reply, file, streams.PIECE)
            if reply.length:
                raise Failed(f"the download of {url} broke off")
            os.fchmod(file.fileno(), 0o600)
            file.seek(0)
            if checksum and checksum != (found := f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"):
                raise Failed(f"{url} has the checksum {found}")
    except OSError as error:
        raise Failed(f"{url} could not be fetched: {error}") from None


def _open_if_archive(path: str) -> None:
    if os.path.islink(path) or not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        try:
            tarfile.TarInfo.frombuf(streams.decompressed(file).read(tarfile.BLOCKSIZE), "utf-8", "replace")
        except Exception:
            return
    with open(path, "rb") as file, open(f"{roots.WORK}/complaints", "w+b") as complaints:
        os.unlink(path)
        os.mkdir(path)
        if not streams.feed(streams.decompressed(file), [((*_EXTRACT, path), complaints)]):
            complaints.seek(0)
            raise Failed(complaints.read(1000).decode(errors="replace"))


def _merge(source: str, target: str, *, top: bool = False) -> None:
    """A folder that is there keeps what it has. A link to one, such as /lib, stays a link."""
    if is_folder(source) and os.path.isdir(target):
        for name in os.listdir(source):
            _merge(f"{source}/{name}", posixpath.join(target, name))
        if not top and is_folder(target):
            status = os.stat(source)
            os.chown(target, status.st_uid, status.st_gid)
            os.chmod(target, status.st_mode)
    elif is_folder(target) or (is_folder(source) and os.path.isfile(target)):
        raise Failed(f"{target} is a {'folder' if is_folder(target) else 'file'}, and its source is not")
    else:
        remove(target)
        os.rename(source, target)


def _make_folders(path: str, owner: users.User | None) -> None:
    if not os.path.isdir(path):
        _make_folders(posixpath.dirname(path), owner)
        os.mkdir(path)
        if owner:
            os.chown(path, owner.uid, owner.gid)


def make_folder(request: Json) -> Json:
    root = roots.Root(request["layers"])
    with root.entered():
        try:
            owner = users.find(request["user"], stray_group=0)
        except OSError:  # an account that a later step makes
            owner = None
        _make_folders(os.path.realpath(request["path"]), owner)
    return root.as_layer()
