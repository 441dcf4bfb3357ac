"""Folders as tar streams. An archive from a guest is hostile: it cannot write, or leave a link, outside its folder."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from podbay.errors import OperationFailed

PIECE = 512 * 1024
_MAX_HEADER = 64 * 1024


def pack(folder: Path) -> Iterator[bytes]:
    """Links are kept as links. Sockets, pipes and devices are left out."""
    describer, batch = tarfile.TarFile(fileobj=io.BytesIO(), mode="w"), bytearray()
    for path in _walk(folder):
        member = describer.gettarinfo(path, path.relative_to(folder).as_posix())
        if member and not member.isdev():
            member.mtime, member.uid, member.gid, member.uname, member.gname = max(0, int(member.mtime)), 0, 0, "", ""
            batch += member.tobuf(tarfile.GNU_FORMAT)
            for piece in pieces(path, member.size) if member.isreg() else [b""]:
                batch += piece
                if len(batch) >= PIECE:
                    yield bytes(batch)
                    batch.clear()
            batch += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(batch) + bytes(2 * tarfile.BLOCKSIZE)


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        yield from (Path(parent, name) for name in sorted(folders + files))


def pieces(path: Path, size: int | None = None) -> Iterator[bytes]:
    """A file's bytes: all of them, or exactly `size`."""
    with path.open("rb") as file:
        while piece := file.read(PIECE if size is None else min(PIECE, size)):
            size = size and size - len(piece)
            yield piece
    if size:
        raise OperationFailed(f"{path} shrank while it was being copied")


def save(source: IO[bytes], target: Path, mode: int = 0o666) -> None:
    """Replace `target` once all of `source` has come. This follows no link that is there."""
    draft = target.with_name(f".podbay-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            shutil.copyfileobj(source, file, PIECE)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def deliver(pull: Callable[[], bytes], target: Path, mode: int) -> None:
    """Write to a path that the user chose."""
    if target.exists() and not target.is_file():  # such as /dev/stdout, which must not be replaced
        with target.open("wb") as device:
            device.writelines(iter(pull, b""))
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        save(as_file(pull), target, mode)


class _Pulled(io.RawIOBase):
    def __init__(self, pull: Callable[[], bytes]) -> None:
        self._pull, self._rest = pull, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._pull())
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_file(pull: Callable[[], bytes]) -> IO[bytes]:
    return io.BufferedReader(_Pulled(pull))


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads an extended header whole, and fills a sparse file's holes, at any size that the guest claims.
        plain = self.type in (tarfile.REGTYPE, tarfile.AREGTYPE)
        if self.size < 0 or self.type in b"SxgX" or (not plain and self.size > _MAX_HEADER):
            raise tarfile.ReadError("a member has a size or a type that the agent does not send")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


def unpack(source: IO[bytes], folder: Path) -> list[str]:
    """Unpack files, folders and links that stay inside. Returns the names of what was left out."""
    folder.mkdir(parents=True, exist_ok=True)
    root, skipped, links, written = folder.resolve(), [], [], set()
    try:
        with tarfile.open(fileobj=source, mode="r|", tarinfo=_Member, bufsize=64 * 1024) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if (path := _place(root, member.name)) == root:
                    continue
                if member.isdir():
                    _make_folder(path)
                elif member.isreg() and (contents := archive.extractfile(member)):
                    save(contents, path, member.mode & 0o755 | 0o600)
                    with suppress(OverflowError):
                        os.utime(path, (member.mtime, member.mtime))
                    written.add(path)
                elif member.islnk() and (original := _place(root, member.linkname)) in written and original != path:
                    path.unlink(missing_ok=True)
                    os.link(original, path)
                elif member.issym():
                    links.append(member)
                else:
                    skipped.append(member.name)
        while source.read(PIECE):  # only the reply's end shows that the guest sent everything
            pass
    except (tarfile.TarError, RecursionError, ValueError) as error:
        raise OperationFailed(f"the sandbox sent a bad archive: {error}") from None
    return skipped + [member.name for member in links if not _link(root, member)]


def _place(root: Path, name: str) -> Path:
    """Where a member goes. Its parents are made, and none of them is a link."""
    parts = PurePosixPath(name).parts
    if any(part == ".." or PurePath(part).name != part for part in parts):
        raise tarfile.ReadError(f"{name!r} leads outside the folder")
    path = root
    for part in parts:
        if path != root:
            _make_folder(path)
        path /= part
    return path


def _make_folder(path: Path) -> None:
    try:
        if not stat.S_ISDIR(path.lstat().st_mode):
            raise tarfile.ReadError(f"{str(path)!r} is a file or a link here, and a folder in the archive")
    except FileNotFoundError:
        path.mkdir()


def _link(root: Path, member: tarfile.TarInfo) -> bool:
    """Make a link if it stays inside, whatever other links are made later: it may go up only before it goes down."""
    path, target = _place(root, member.name), PurePosixPath(member.linkname)
    ups = next((position for position, part in enumerate(target.parts) if part != ".."), len(target.parts))
    plain = all(part != ".." and PurePath(part).name == part for part in target.parts[ups:])
    if not (plain and ups < len(path.relative_to(root).parts)) or (path.is_dir() and not path.is_symlink()):
        return False
    if not Path(os.path.realpath(path.parent / target)).is_relative_to(root):  # by way of a link of the user's own
        return False
    path.unlink(missing_ok=True)
    path.symlink_to(member.linkname)
    return True
