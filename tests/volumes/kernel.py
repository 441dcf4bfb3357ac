"""Plays a guest's kernel to a volume, with no VM."""

import itertools
import os
import stat
import struct

from podbay.volumes.fuse import REPLY, Session
from podbay.volumes.index import NAME_COST, ROOT

LOOKUP, FORGET, SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK = 1, 2, 4, 6, 8, 9, 10, 11, 12, 13
READ, WRITE, FSYNC, READDIR, CREATE = 15, 16, 20, 28, 35


class Kernel:
    def __init__(self, tree, holder="guest", read_only=False):
        self.session = Session(tree, holder, read_only=read_only)
        self._uniques = itertools.count(2, 2)

    def ask(self, operation, node, body=b""):
        self.last = struct.pack("<IIQQ16x", 40 + len(body), operation, next(self._uniques), node) + body
        reply = self.session.answer(self.last)
        length, error, _ = REPLY.unpack_from(reply)
        assert length == len(reply)
        if error:
            raise OSError(-error, os.strerror(-error))
        return reply[REPLY.size :]

    def entry(self, *request):
        return int.from_bytes(self.ask(*request)[:8], "little")

    def find(self, *names):
        node = ROOT
        for name in names:
            node = self.entry(LOOKUP, node, name + b"\0")
        return node

    def create(self, parent, name):
        return self.entry(CREATE, parent, struct.pack("<II8x", os.O_EXCL, stat.S_IFREG | 0o644) + name + b"\0")

    def mkdir(self, parent, name):
        return self.entry(MKDIR, parent, struct.pack("<I4x", 0o755) + name + b"\0")

    def write(self, node, offset, data, flags=0):
        self.ask(WRITE, node, struct.pack("<8xQI12xI4x", offset, len(data), flags) + data)

    def read(self, node, offset=0, length=1 << 20):
        return self.ask(READ, node, struct.pack("<8xQI20x", offset, length))

    def truncate(self, node, size):
        self.ask(SETATTR, node, struct.pack("<I12xQ64x", 8, size))

    def names(self, node, after=0, room=4096):
        """One page of a listing: each name with its position and its kind."""
        page, found = self.ask(READDIR, node, struct.pack("<8xQI20x", after, room)), []
        while page:
            _, position, length, kind = struct.unpack_from("<QQII", page)
            found.append((page[24 : 24 + length], position, kind << 12))
            page = page[24 + length + -length % 8 :]
        return found


def check_books(tree):
    """What the index says of its size and its links is what its rows add up to."""
    nodes = [node for node in tree.index.nodes("id != ?", ROOT) if not node.is_garbage]
    names = [row[0] for row in tree.index.run("SELECT node FROM names")]
    assert tree.index.used == sum(node.cost for node in nodes) + NAME_COST * len(names) <= tree.size
    assert sorted(names) == sorted(node.id for node in nodes for _ in range(node.links))
