"""Answers the FUSE requests of a guest's kernel. Every byte of them is hostile.

Nothing is kept for an open file and a node's number never changes, so any server can answer any request, from any copy
of the guest. The layouts are those of <linux/fuse.h>, version 7.31.
"""

from __future__ import annotations

import errno
import hashlib
import logging
import os
import sqlite3
import stat
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from podbay.volumes.index import BLOCK, NODE_COST, Node, refusal
from podbay.volumes.tree import NAME_MAX, Tree
from podbay.wire import MAX_VOLUME_DATA

log = logging.getLogger(__name__)

REQUEST = struct.Struct("<IIQQII8x")
REPLY = struct.Struct("<IiQ")
_ATTRIBUTES = struct.Struct("<3Q3q7I4xI4x")
_NANO = 10**9
# ASYNC_READ, BIG_WRITES, AUTO_INVAL_DATA, MAX_PAGES and CACHE_SYMLINKS. With no WRITEBACK_CACHE, a write that has
# returned in the guest is on the host.
_FEATURES = 1 | 1 << 5 | 1 << 12 | 1 << 22 | 1 << 23
_SET_MODE, _SET_UID, _SET_GID, _SET_SIZE, _SET_ATIME, _SET_MTIME = 1, 2, 4, 8, 16, 32
_ATIME_NOW, _MTIME_NOW = 128, 256
_DIRECT_IO, _KEEP_CACHE, _FROM_CACHE, _NO_REPLACE = 1, 2, 1, 1
_WRITE = 16
_MOST_REMEMBERED = 50_000


class _Call(NamedTuple):
    node: int
    uid: int
    gid: int
    body: memoryview

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from(f"<{layout}", self.body)

    def names(self, start: int, count: int = 1) -> list[bytes]:
        *names, _ = bytes(self.body[start:]).split(b"\0", count)
        if len(names) < count:
            raise refusal(errno.EINVAL)
        return names


def _attributes(node: Node) -> bytes:
    seconds, nanoseconds = zip(*(divmod(each, _NANO) for each in (node.atime, node.mtime, node.ctime)), strict=True)
    sizes = node.size, (node.cost - NODE_COST) // 512
    return _ATTRIBUTES.pack(
        node.id, *sizes, *seconds, *nanoseconds, node.mode, node.links, node.uid, node.gid, 128 * 1024
    )


def _described(node: Node) -> bytes:
    return struct.pack("<Q8x", 1) + _attributes(node)


def _entry(node: Node) -> bytes:
    """A file's name is good for no time, so each open or stat sees what others did. The rest is good for a second."""
    return struct.pack("<4Q8x", node.id, 0, node.is_folder, 1) + _attributes(node)


def _moment(seconds: int, nanoseconds: int, now: int) -> int:
    return time.time_ns() if now else max(-(2**63), min(seconds * _NANO + nanoseconds, 2**63 - 1))


class Session:
    """One mount, for as long as one stream carries it. `holder` names the mount for good."""

    def __init__(self, tree: Tree, holder: str, *, read_only: bool) -> None:
        self._tree, self._holder, self._read_only = tree, holder, read_only
        self._opened: dict[int, int] = {}

    def answer(self, request: bytes, *, resent: bool = False) -> bytes:
        """A change is stored with its reply. If the guest never got that and asks again, it is not made twice."""
        _, operation, unique, node, uid, gid = REQUEST.unpack_from(request)
        call, error, reply = _Call(node, uid, gid, memoryview(request)[REQUEST.size :]), 0, b""
        try:
            if operation not in _CHANGES:
                reply = _QUESTIONS.get(operation, Session._unsupported)(self, call)
            elif self._read_only:
                error = errno.EROFS
            else:
                reply = self._change(_CHANGES[operation], call, hashlib.sha256(request[:BLOCK]).digest(), resent)
                # Where it bypasses its cache, the kernel sends no fsync for O_SYNC.
                if operation == _WRITE and call.fields("32xI")[0] & os.O_DSYNC:
                    self._tree.sync(node)
        except struct.error:
            error = errno.EINVAL
        except OSError as failure:
            error = failure.errno or errno.EIO
        except sqlite3.Error as failure:
            log.warning("the index of a volume of %s failed: %s", self._holder, failure)
            error = errno.ENOSPC if failure.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
        reply = b"" if error else reply
        return REPLY.pack(REPLY.size + len(reply), -error, unique) + reply

    def _change(self, make: Callable[[Session, _Call], bytes], call: _Call, mark: bytes, resent: bool) -> bytes:
        run, key = self._tree.index.run, (self._holder, mark)
        if resent and (kept := run("SELECT reply FROM receipts WHERE holder = ? AND request = ?", *key).fetchone()):
            return bytes(kept[0])
        with self._tree.change():
            reply = make(self, call)
            run("REPLACE INTO receipts VALUES (?, ?, ?)", *key, reply)
        return reply

    def _unsupported(self, call: _Call) -> bytes:
        raise refusal(errno.ENOSYS)

    def _init(self, call: _Call) -> bytes:
        (offered,) = call.fields("12xI")
        limits = 16, 12, MAX_VOLUME_DATA, 1, MAX_VOLUME_DATA // BLOCK
        return struct.pack("<4I2H2IH34x", 7, 31, MAX_VOLUME_DATA, offered & _FEATURES, *limits)

    def _statfs(self, call: _Call) -> bytes:
        total, free = self._tree.size, max(0, self._tree.size - self._tree.index.used)
        counts = total // BLOCK, free // BLOCK, free // BLOCK, total // 1024, free // 1024
        return struct.pack("<5Q3I28x", *counts, BLOCK, NAME_MAX, BLOCK)

    def _lookup(self, call: _Call) -> bytes:
        return _entry(self._tree.lookup(call.node, *call.names(0)))

    def _getattr(self, call: _Call) -> bytes:
        return _described(self._tree.index.node(call.node))

    def _readlink(self, call: _Call) -> bytes:
        if target := self._tree.index.node(call.node).target:
            return target
        raise refusal(errno.EINVAL)

    def _open(self, call: _Call) -> bytes:
        return self._handle(self._tree.file(call.node), *call.fields("I"))

    def _handle(self, node: Node, flags: int) -> bytes:
        # Through the guest's cache one append could arrive in two pieces, with another sandbox's between them.
        if flags & (os.O_WRONLY | os.O_APPEND):
            return struct.pack("<8xI4x", _DIRECT_IO)
        if len(self._opened) > _MOST_REMEMBERED:
            self._opened.clear()
        unchanged, self._opened[node.id] = self._opened.get(node.id) == node.ctime, node.ctime
        return struct.pack("<8xI4x", _KEEP_CACHE * unchanged)

    def _read(self, call: _Call) -> bytes:
        offset, length = call.fields("8xQI")
        return self._tree.read(call.node, offset, min(length, MAX_VOLUME_DATA))

    def _opendir(self, call: _Call) -> bytes:
        self._tree.folder(call.node)
        return bytes(16)

    def _readdir(self, call: _Call) -> bytes:
        (after, room), folder = call.fields("8xQI"), self._tree.folder(call.node)
        room, reply = min(room, 16 * BLOCK), bytearray()
        entries = [(1, b".", folder.id, folder.mode), (2, b"..", folder.parent, folder.mode)][after:]
        children = self._tree.index.children(folder.id, min(after, 2**63) - 2, room // 32)
        for position, name, number, mode in entries + [(at + 2, name, n.id, n.mode) for at, name, n in children]:
            entry = struct.pack("<QQII", number, position, len(name), mode >> 12) + name + bytes(-len(name) % 8)
            if len(reply) + len(entry) > room:
                break
            reply += entry
        return bytes(reply)

    def _fsync(self, call: _Call) -> bytes:
        self._tree.sync(self._tree.index.node(call.node).id)
        return b""

    def _forget(self, call: _Call) -> bytes:
        return self._let_go([call.node])

    def _batch_forget(self, call: _Call) -> bytes:
        return self._let_go([number for number, _ in struct.iter_unpack("<QQ", call.body[8:])])

    def _let_go(self, numbers: list[int]) -> bytes:
        with self._tree.change():
            for number in numbers:
                self._tree.release(self._holder, number)
        return b""

    def _setattr(self, call: _Call) -> bytes:
        wanted, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = call.fields("I12xQ8x2q8x2I4xI4x2I")
        node = self._tree.resize(call.node, size) if wanted & _SET_SIZE else self._tree.index.node(call.node)
        offered = {
            _SET_MODE: ("mode", stat.S_IFMT(node.mode) | mode & 0o7777),
            _SET_UID: ("uid", uid),
            _SET_GID: ("gid", gid),
            _SET_ATIME: ("atime", _moment(atime, atime_ns, wanted & _ATIME_NOW)),
            _SET_MTIME: ("mtime", _moment(mtime, mtime_ns, wanted & _MTIME_NOW)),
        }
        return _described(self._tree.update(node, **dict(pair for bit, pair in offered.items() if wanted & bit)))

    def _symlink(self, call: _Call) -> bytes:
        name, target = call.names(0, 2)
        return _entry(self._tree.create(call.node, name, stat.S_IFLNK | 0o777, call.uid, call.gid, target))

    def _mknod(self, call: _Call) -> bytes:
        return _entry(self._tree.create(call.node, call.names(16)[0], call.fields("I")[0], call.uid, call.gid))

    def _mkdir(self, call: _Call) -> bytes:
        mode = stat.S_IFDIR | call.fields("I")[0] & 0o7777
        return _entry(self._tree.create(call.node, call.names(8)[0], mode, call.uid, call.gid))

    def _create(self, call: _Call) -> bytes:
        (flags, mode), (name,) = call.fields("II"), call.names(16)
        if not flags & os.O_EXCL and self._tree.find(call.node, name):
            raise refusal(errno.ESTALE)  # somebody else has just made it, and the kernel has to look again
        node = self._tree.create(call.node, name, stat.S_IFREG | mode & 0o7777, call.uid, call.gid)
        return _entry(node) + self._handle(node, flags)

    def _link(self, call: _Call) -> bytes:
        return _entry(self._tree.link(self._tree.index.node(*call.fields("Q")), call.node, call.names(8)[0]))

    def _unlink(self, call: _Call, is_folder: bool = False) -> bytes:
        self._tree.unlink(call.node, call.names(0)[0], self._holder, is_folder=is_folder)
        return b""

    def _rename(self, call: _Call, layout: str = "Q") -> bytes:
        (new_parent, *flags), (name, new_name) = call.fields(layout), call.names(struct.calcsize(layout), 2)
        if flags == [_NO_REPLACE] and self._tree.find(new_parent, new_name):
            raise refusal(errno.EEXIST)
        if flags not in ([], [0], [_NO_REPLACE]):
            raise refusal(errno.EINVAL)
        self._tree.rename(call.node, name, new_parent, new_name, self._holder)
        return b""

    def _write(self, call: _Call) -> bytes:
        (offset, kind, flags), data = call.fields("8xQ4xI8xI4x"), call.body[40:]
        # Only the host knows where the end is.
        self._tree.write(call.node, None if flags & os.O_APPEND and not kind & _FROM_CACHE else offset, data)
        return struct.pack("<I4x", len(data))

    def _fallocate(self, call: _Call) -> bytes:
        offset, length, kind = call.fields("8xQQI")
        if kind:
            raise refusal(errno.EOPNOTSUPP)
        if offset + length > self._tree.file(call.node).size:
            self._tree.resize(call.node, offset + length)
        return b""


_QUESTIONS: dict[int, Callable[[Session, _Call], bytes]] = {
    1: Session._lookup,
    2: Session._forget,
    3: Session._getattr,
    5: Session._readlink,
    14: Session._open,
    15: Session._read,
    17: Session._statfs,
    20: Session._fsync,
    26: Session._init,
    27: Session._opendir,
    28: Session._readdir,
    30: Session._fsync,
    42: Session._batch_forget,
}
_CHANGES: dict[int, Callable[[Session, _Call], bytes]] = {
    4: Session._setattr,
    6: Session._symlink,
    8: Session._mknod,
    9: Session._mkdir,
    10: Session._unlink,
    11: lambda session, call: session._unlink(call, is_folder=True),
    12: Session._rename,
    13: Session._link,
    _WRITE: Session._write,
    35: Session._create,
    43: Session._fallocate,
    45: lambda session, call: session._rename(call, "QI4x"),
}
