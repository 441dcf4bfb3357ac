"""A volume's files as the APIs offer them. A change has survived any power cut by the time that it is answered."""

from __future__ import annotations

import asyncio
import builtins
import errno
import posixpath
import stat
import tarfile
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from podbay.errors import PodbayError
from podbay.machine.channel import error_for
from podbay.machine.threads import in_thread
from podbay.volumes import contents, paths
from podbay.volumes.index import Node, refusal
from podbay.volumes.paths import Owner, locate
from podbay.volumes.tree import PATH_MAX, UPLOAD, Tree
from podbay.volumes.volume import Volume

_PIECE = 1024 * 1024


class Entry(NamedTuple):
    path: str
    node: Node

    @property
    def name(self) -> str:
        return posixpath.basename(self.path) or "/"

    @property
    def kind(self) -> str | None:
        kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
        return kinds.get(stat.S_IFMT(self.node.mode))

    @property
    def target(self) -> str | None:
        return self.node.target.decode(errors="replace") if self.node.target else None


def _entry(path: str, node: Node) -> Entry:
    return Entry(posixpath.normpath("/" + path.lstrip("/")), node)


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_for(error.errno or errno.EIO, f"{path}: {error.strerror}") from None


class Files:
    def __init__(self, volume: Volume, owner: Owner) -> None:
        self._volume, self._owner = volume, owner

    async def _change(self, path: str, work: Callable[[Tree], Node]) -> Entry:
        with _about(path):
            return _entry(path, await self._volume.change(work))

    async def stat(self, path: str) -> Entry:
        with _about(path):
            return _entry(path, await self._volume.run(lambda tree: locate(tree, path, follow=False).existing()))

    async def _below(self, path: str, depth: int) -> builtins.list[tuple[bytes, Node]]:
        with _about(path):
            return await self._volume.run(lambda tree: paths.below(tree, locate(tree, path).existing(), depth))

    async def list(self, path: str, depth: int = 1) -> builtins.list[Entry]:
        return [
            _entry(f"{path}/{name.decode(errors='replace')}", node) for name, node in await self._below(path, depth)
        ]

    async def read(self, path: str, offset: int = 0, length: int | None = None) -> AsyncGenerator[bytes]:
        """It yields at least once. A file that is replaced or removed meanwhile still arrives whole."""
        with _about(path):
            size, file = await self._volume.run(lambda tree: _open(locate(tree, path).existing().id, tree))
            with file:
                yield b""
                async for piece in _pieces(file, offset, size if length is None else min(size, offset + length)):
                    yield piece

    async def pack(self, path: str) -> AsyncGenerator[bytes]:
        """A folder's contents as a tar stream, without its pipes and sockets."""
        for name, node in await self._below(path, PATH_MAX):
            member = tarfile.TarInfo(name.decode(errors="surrogateescape"))
            member.mode, member.uid, member.gid = stat.S_IMODE(node.mode), node.uid, node.gid
            member.mtime, member.linkname = node.mtime // 10**9, (node.target or b"").decode(errors="surrogateescape")
            if node.is_folder or node.target:
                member.type = tarfile.DIRTYPE if node.is_folder else tarfile.SYMTYPE
                yield member.tobuf(tarfile.GNU_FORMAT)
            elif stat.S_ISREG(node.mode):
                with _about(path):
                    member.size, file = await self._volume.run(partial(_open, node.id))
                    with file:
                        yield member.tobuf(tarfile.GNU_FORMAT)
                        async for piece in _pieces(file, 0, member.size):
                            yield piece
                yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    async def write(
        self,
        path: str,
        source: AsyncIterable[bytes],
        *,
        mode: int | None = None,
        parents: bool = True,
        replace: bool = True,
        append: bool = False,
    ) -> Entry:
        """All of it appears at once or none does. Without a `mode`, a file that is replaced passes its own on."""
        owner = self._owner

        def place(tree: Tree) -> paths.Place:
            found = locate(tree, path, making=owner if parents else None)
            if found.node and not replace:
                raise refusal(errno.EEXIST)
            if found.node:
                tree.file(found.node.id)
            return found

        def begin(tree: Tree) -> int:
            with tree.change():
                place(tree)
                return tree.make(stat.S_IFREG | owner.file_mode, owner.uid, owner.gid, UPLOAD).id

        def add(data: bytes, tree: Tree) -> None:
            with tree.change():
                tree.write(number, None, data)

        def finish(tree: Tree) -> Node:
            (parent, name, old), node = place(tree), tree.file(number)
            if old and append:
                tree.release(UPLOAD, number)
                for offset in range(0, node.size, _PIECE):
                    old = tree.write(old.id, None, tree.read(number, offset, _PIECE))
                tree.contents.sync(old.id)
                return old
            if old:
                tree.unlink(parent, name, None, is_folder=False)
            if mode is not None:
                node = tree.update(node, mode=stat.S_IFREG | mode)
            elif old:
                node = tree.update(node, mode=old.mode, uid=old.uid, gid=old.gid)
            tree.contents.sync(number)
            return tree.link(node, parent, name)

        with _about(path):
            number = await self._volume.run(begin)
            try:
                async for data in source:
                    if data:
                        await self._volume.run(partial(add, data))
                return await self._change(path, finish)
            except BaseException:
                with suppress(PodbayError, OSError):  # the next to open the volume frees it
                    await asyncio.shield(self._volume.change(lambda tree: tree.release(UPLOAD, number)))
                raise

    async def make_folder(self, path: str, *, parents: bool = True, mode: int | None = None) -> Entry:
        """With `parents`, one that is there already is no error."""

        def make(tree: Tree) -> Node:
            place = locate(tree, path, making=self._owner if parents else None)
            if parents and place.node and place.node.is_folder:
                return place.node
            return paths.make_folder(tree, place, self._owner, mode)

        return await self._change(path, make)

    async def symlink(self, path: str, target: str) -> Entry:
        """It replaces anything but a folder."""

        def make(tree: Tree) -> Node:
            parent, name, old = locate(tree, path, follow=False, making=self._owner)
            if old:
                tree.unlink(parent, name, None, is_folder=False)
            return tree.create(parent, name, stat.S_IFLNK | 0o777, self._owner.uid, self._owner.gid, target.encode())

        return await self._change(path, make)

    async def update(self, path: str, **changes: int) -> Entry:
        """Set any of `uid`, `gid` and `mode`."""

        def update(tree: Tree) -> Node:
            node = locate(tree, path).existing()
            return tree.update(node, **changes | {"mode": stat.S_IFMT(node.mode) | changes.get("mode", node.mode)})

        return await self._change(path, update)

    async def move(self, path: str, target: str) -> None:
        def move(tree: Tree) -> None:
            paths.move(tree, locate(tree, path, follow=False), locate(tree, target, follow=False, making=self._owner))

        with _about(path):
            await self._volume.change(move)

    async def remove(self, path: str, *, recursive: bool = True) -> None:
        with _about(path):
            await self._volume.change(
                lambda tree: paths.remove(tree, locate(tree, path, follow=False), recursive=recursive)
            )


def _open(number: int, tree: Tree) -> tuple[int, BinaryIO]:
    return tree.file(number).size, tree.contents.open(number)


async def _pieces(file: BinaryIO, start: int, end: int) -> AsyncGenerator[bytes]:
    for offset in range(start, end, _PIECE):
        yield await in_thread(contents.read, file, offset, min(_PIECE, end - offset))
