"""A volume's names, owners, modes and links, in a SQLite file of its own.

They are only ever values in this file, which is why nothing that a guest chooses can act on the host.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from podbay.errors import FailedPrecondition
from podbay.linux import sync_path

ROOT = 1
BLOCK = 4096
NODE_COST = NAME_COST = 512
"""What each counts against the volume's size, which so limits their number too."""

_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, mode, uid, gid, size, links, atime, mtime, ctime, target, parent, holder);
CREATE INDEX nameless ON nodes (holder) WHERE links = 0;
CREATE TABLE names (id INTEGER PRIMARY KEY, parent, name, node, UNIQUE (parent, name));
CREATE INDEX listing ON names (parent);
CREATE TABLE receipts (holder PRIMARY KEY, request, reply) WITHOUT ROWID;
CREATE TABLE usage (bytes);
INSERT INTO usage VALUES (0);
INSERT INTO nodes VALUES ({ROOT}, {stat.S_IFDIR | 0o777}, 0, 0, 0, 1, :now, :now, :now, NULL, {ROOT}, NULL);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


def refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Node(NamedTuple):
    id: int
    mode: int
    uid: int
    gid: int
    size: int
    links: int
    atime: int
    mtime: int
    ctime: int
    target: bytes | None
    """Of a symbolic link."""
    parent: int
    """Of a folder."""
    holder: str | None
    """Who took its last name away, and may still have it open."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_garbage(self) -> bool:
        return not (self.links or self.holder)

    @property
    def cost(self) -> int:
        return NODE_COST + -(-self.size // BLOCK) * BLOCK


class Index:
    """A commit survives the death of the server at once, and a power cut after `sync`."""

    def __init__(self, path: Path) -> None:
        self._log = path.with_name(f"{path.name}-wal")
        self.was_left_open = self._log.exists()
        self._connection = sqlite3.connect(path, isolation_level=None)
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL", "temp_store=MEMORY"):
            self.run(f"PRAGMA {pragma}")
        if not (found := self.run("PRAGMA user_version").fetchone()[0]):
            self._connection.executescript(_SCHEMA.replace(":now", str(time.time_ns())))
        elif found > _FORMAT:
            self.close()
            raise FailedPrecondition("the volume was written by a later release of Podbay")

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def nodes(self, condition: str, *values: object) -> list[Node]:
        return [Node(*row) for row in self.run(f"SELECT * FROM nodes WHERE {condition}", *values)]

    def node(self, number: int) -> Node:
        for node in self.nodes("id = ?", number) if number < 2**63 else ():
            return node
        raise refusal(errno.ESTALE)

    def find(self, parent: int, name: bytes) -> Node | None:
        return next(iter(self.nodes("id = (SELECT node FROM names WHERE parent = ? AND name = ?)", parent, name)), None)

    def children(self, parent: int, after: int, limit: int) -> list[tuple[int, bytes, Node]]:
        """Each with a position that stays its own while others come and go."""
        query = "SELECT names.id, name, nodes.* FROM names JOIN nodes ON nodes.id = node"
        rows = self.run(f"{query} WHERE names.parent = ? AND names.id > ? ORDER BY 1 LIMIT ?", parent, after, limit)
        return [(row[0], row[1], Node(*row[2:])) for row in rows]

    def put(self, node: Node) -> Node:
        """One whose id is 0 gets an id that no other has had."""
        values: list[Any] = [node.id or None, *node[1:]]
        cursor = self.run(f"REPLACE INTO nodes VALUES ({', '.join('?' * len(node))})", *values)
        return node if node.id else node._replace(id=cursor.lastrowid or 0)

    @property
    def used(self) -> int:
        return int(self.run("SELECT bytes FROM usage").fetchone()[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN")
        with self._connection:
            yield

    def sync(self) -> None:
        sync_path(self._log)
        sync_path(self._log.parent)

    def copy_to(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        self._connection.close()
