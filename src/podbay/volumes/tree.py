"""A volume as a file system. It checks every rule itself, since a guest's kernel cannot be trusted to have done so.

Calls block, come from one thread, and raise OSError. Permissions are for each guest to enforce among its own users.
"""

from __future__ import annotations

import errno
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from podbay.volumes import contents
from podbay.volumes.contents import Contents
from podbay.volumes.index import NAME_COST, ROOT, Index, Node, refusal

NAME_MAX, PATH_MAX = 255, 4095
UPLOAD = "upload"
"""Holds the files that are on their way in through the API."""
GRACE_SECONDS = 10
"""For how long a file that somebody else has removed can still be read."""

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK)


class Tree:
    def __init__(self, folder: Path, size: int, reserve: int = 0) -> None:
        """It holds at most `size` bytes, and takes no more when the host has only `reserve` left."""
        self.size, self._folder, self._reserve = size, folder, reserve
        self.index, self.contents = Index(folder / "index.db"), Contents(folder / "contents")
        self._garbage = 0
        self._after_commit: list[Callable[[], None]] = []
        with self.change():
            self.release(UPLOAD)
        if self.index.was_left_open:
            # A power cut may have undone files that some snapshot still knows by their numbers.
            self.index.run("UPDATE sqlite_sequence SET seq = seq + 1000000")
            self.contents.remove(self.contents.numbers() - {row[0] for row in self.index.run("SELECT id FROM nodes")})

    @contextmanager
    def change(self) -> Iterator[None]:
        """Every change is made inside this. Those to the index are made together or not at all."""
        self._after_commit.clear()
        with self.index.transaction():
            yield
        for step in self._after_commit:
            step()
        if self._garbage > self.size:
            self.sweep(0)

    def folder(self, number: int) -> Node:
        if not (node := self.index.node(number)).is_folder:
            raise refusal(errno.ENOTDIR)
        if not node.links:  # this sends a guest's kernel along the path again, to the folder that is there now
            raise refusal(errno.ESTALE)
        return node

    def file(self, number: int) -> Node:
        if not stat.S_ISREG((node := self.index.node(number)).mode):
            raise refusal(errno.EISDIR if node.is_folder else errno.EINVAL)
        return node

    def find(self, parent: int, name: bytes) -> Node | None:
        if len(name) > NAME_MAX:
            raise refusal(errno.ENAMETOOLONG)
        if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
            raise refusal(errno.EINVAL)
        return self.index.find(self.folder(parent).id, name)

    def lookup(self, parent: int, name: bytes) -> Node:
        if node := self.find(parent, name):
            return node
        raise refusal(errno.ENOENT)

    def read(self, number: int, offset: int, length: int) -> bytes:
        if (length := min(length, self.file(number).size - offset)) <= 0:
            return b""
        with self.contents.open(number) as file:
            return contents.read(file, offset, length)

    def make(self, mode: int, uid: int, gid: int, holder: str, target: bytes | None = None) -> Node:
        """A node with no name yet."""
        if stat.S_IFMT(mode) not in _KINDS or mode >> 16:
            raise refusal(errno.EPERM)
        if stat.S_ISLNK(mode) != bool(target) or (target and (len(target) > PATH_MAX or b"\0" in target)):
            raise refusal(errno.EINVAL)
        self._require_host_space()
        now = time.time_ns()
        node = Node(0, mode, uid, gid, len(target or b""), 0, now, now, now, target, ROOT, holder)
        self._charge(node.cost)
        return self.index.put(node)

    def create(self, parent: int, name: bytes, mode: int, uid: int, gid: int, target: bytes | None = None) -> Node:
        if (folder := self.folder(parent)).mode & stat.S_ISGID:
            gid, mode = folder.gid, mode | stat.S_ISGID * stat.S_ISDIR(mode)
        return self.link(self.make(mode, uid, gid, UPLOAD, target), parent, name)

    def link(self, node: Node, parent: int, name: bytes) -> Node:
        if self.find(parent, name):
            raise refusal(errno.EEXIST)
        if node.is_folder and node.links:
            raise refusal(errno.EPERM)
        self._charge(NAME_COST)
        self.index.run("INSERT INTO names VALUES (NULL, ?, ?, ?)", parent, name, node.id)
        self._touch(parent)
        return self.update(node, links=node.links + 1, parent=parent, holder=None)

    def unlink(self, parent: int, name: bytes, holder: str | None, *, is_folder: bool) -> None:
        node = self.lookup(parent, name)
        if node.is_folder != is_folder:
            raise refusal(errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.index.children(node.id, 0, 1):
            raise refusal(errno.ENOTEMPTY)
        self._charge(-NAME_COST)
        self.index.run("DELETE FROM names WHERE parent = ? AND name = ?", parent, name)
        self._touch(parent)
        self.update(node, links=node.links - 1, holder=None if is_folder or node.links > 1 else holder)

    def rename(self, parent: int, name: bytes, new_parent: int, new_name: bytes, holder: str | None) -> None:
        node, replaced = self.lookup(parent, name), self.find(new_parent, new_name)
        if replaced and replaced.id == node.id:
            return
        above = new_parent
        while node.is_folder and above != ROOT:
            if above == node.id:
                raise refusal(errno.EINVAL)
            above = self.index.node(above).parent
        if replaced:
            self.unlink(new_parent, new_name, holder, is_folder=node.is_folder)
        moving = "UPDATE names SET parent = ?, name = ? WHERE parent = ? AND name = ?"
        self.index.run(moving, new_parent, new_name, parent, name)
        self.update(node, parent=new_parent)
        for each in {parent, new_parent}:
            self._touch(each)

    def write(self, number: int, offset: int | None, data: bytes | memoryview) -> Node:
        """With no offset, at the end."""
        node = self.file(number)
        offset = node.size if offset is None else offset
        self._require_host_space()
        written = self.update(node, size=max(node.size, offset + len(data)), mtime=time.time_ns())
        self.contents.write(number, node.size, offset, data)
        return written

    def resize(self, number: int, size: int) -> Node:
        node = self.file(number)
        resized = self.update(node, size=size, mtime=time.time_ns())
        self.contents.cut(number, node.size)
        self._after_commit.append(lambda: self.contents.cut(number, min(size, node.size)))
        return resized

    def update(self, node: Node, **changes: Any) -> Node:
        if node.is_garbage:
            raise refusal(errno.ESTALE)
        changed = node._replace(ctime=time.time_ns(), **changes)
        self._charge((0 if changed.is_garbage else changed.cost) - node.cost)
        self._garbage += changed.cost * changed.is_garbage
        return self.index.put(changed)

    def release(self, holder: str, number: int | None = None) -> None:
        """Give up a file that was kept because it was open, or all of them."""
        which = "links = 0" if number is None else f"id = {number:d}"
        for node in self.index.nodes(f"{which} AND holder = ?", holder):
            self.update(node, holder=None)

    def sync(self, number: int = ROOT) -> None:
        """Make a file's bytes, and the whole index, survive a power cut."""
        self.contents.sync(number)
        self.index.sync()

    def sweep(self, grace: float = GRACE_SECONDS) -> None:
        condition = "links = 0 AND holder IS NULL AND ctime <= ?"
        deadline = time.time_ns() - int(grace * 1e9) if grace else 2**63 - 1
        if garbage := self.index.run(f"SELECT id FROM nodes WHERE {condition}", deadline).fetchall():
            # Otherwise a power cut could bring back a name whose bytes are gone.
            self.index.sync()
            self.contents.remove(number for (number,) in garbage)
            self.index.run(f"DELETE FROM nodes WHERE {condition}", deadline)
        self._garbage = sum(node.cost for node in self.index.nodes("links = 0 AND holder IS NULL"))

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(0o700)
        self.index.copy_to(folder / "index.db")
        self.contents.copy_to(folder / "contents")

    def close(self) -> None:
        try:
            self.sweep(0)
        finally:
            self.index.close()

    def _touch(self, folder: int) -> None:
        self.index.run("UPDATE nodes SET mtime = ?, ctime = ? WHERE id = ?", now := time.time_ns(), now, folder)

    def _charge(self, amount: int) -> None:
        if amount > 0 and self.index.used + amount > self.size:
            raise OSError(errno.ENOSPC, "the volume is full")
        if amount:
            self.index.run("UPDATE usage SET bytes = bytes + ?", amount)

    def _require_host_space(self) -> None:
        if shutil.disk_usage(self._folder).free < self._reserve:
            raise OSError(errno.ENOSPC, "the host's disk is down to limits.disk_reserve_mib")
