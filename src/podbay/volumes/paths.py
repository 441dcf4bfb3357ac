"""A volume's tree by path, for the API. Symbolic links are followed as if the volume were all that there is."""

from __future__ import annotations

import errno
import stat
from typing import NamedTuple

from podbay.volumes.index import ROOT, Node, refusal
from podbay.volumes.tree import Tree

_MOST_LINKS = 40
_MOST_LISTED = 100_000
_MOST_LISTED_BYTES = 16 * 1024 * 1024


class Owner(NamedTuple):
    """Who gets what is made, and the modes that it has unless others are asked for."""

    uid: int = 0
    gid: int = 0
    file_mode: int = 0o644
    folder_mode: int = 0o755


class Place(NamedTuple):
    parent: int
    name: bytes
    """Empty for the root, and for a path that ends in a dot or two."""
    node: Node | None

    def existing(self) -> Node:
        if self.node is None:
            raise refusal(errno.ENOENT)
        return self.node


def locate(tree: Tree, path: str, *, follow: bool = True, making: Owner | None = None) -> Place:
    """With `making`, folders that are missing on the way are made."""
    place, ahead, links = Place(ROOT, b"", tree.index.node(ROOT)), _steps(path.encode()), 0
    while ahead:
        if making and place.node is None:
            place = place._replace(node=make_folder(tree, place, making))
        folder, name = tree.folder(place.existing().id), ahead.pop()
        if name in (b".", b".."):
            place = Place(ROOT, b"", folder if name == b"." else tree.index.node(folder.parent))
            continue
        place = Place(folder.id, name, tree.find(folder.id, name))
        if place.node and (target := place.node.target) and (ahead or follow):
            if (links := links + 1) > _MOST_LINKS:
                raise refusal(errno.ELOOP)
            place = Place(ROOT, b"", tree.index.node(ROOT) if target.startswith(b"/") else folder)
            ahead += _steps(target)
    return place


def _steps(path: bytes) -> list[bytes]:
    return [*filter(None, reversed(path.split(b"/")))]


def make_folder(tree: Tree, place: Place, owner: Owner, mode: int | None = None) -> Node:
    if place.node:
        raise refusal(errno.EEXIST)
    mode = owner.folder_mode if mode is None else mode
    return tree.create(place.parent, place.name, stat.S_IFDIR | mode, owner.uid, owner.gid)


def below(tree: Tree, top: Node, depth: int) -> list[tuple[bytes, Node]]:
    """What is in a folder, by path from there and in order of that."""
    found: list[tuple[bytes, Node]] = []
    pending, size = [(b"", tree.folder(top.id), 1)], 0
    while pending:
        prefix, folder, level = pending.pop()
        for _, name, node in tree.index.children(folder.id, 0, _MOST_LISTED + 1):
            found.append((path := prefix + name, node))
            if len(found) > _MOST_LISTED or (size := size + len(path) + len(node.target or b"")) > _MOST_LISTED_BYTES:
                raise OSError(errno.E2BIG, f"more than {_MOST_LISTED} entries, or 16 MiB of names; take it in parts")
            if node.is_folder and level < depth:
                pending.append((path + b"/", node, level + 1))
    return sorted(found)


def remove(tree: Tree, place: Place, *, recursive: bool) -> None:
    pending = [(place.parent, _named(place), place.existing())]
    while pending:
        parent, name, node = pending[-1]
        if recursive and node.is_folder and (children := tree.index.children(node.id, 0, 1000)):
            pending += [(node.id, each, child) for _, each, child in children]
        else:
            tree.unlink(parent, name, None, is_folder=node.is_folder)
            pending.pop()


def move(tree: Tree, source: Place, target: Place) -> None:
    tree.rename(source.parent, _named(source), target.parent, _named(target), None)


def _named(place: Place) -> bytes:
    if not place.name:
        raise OSError(errno.EINVAL, "the volume's root, `.` and `..` cannot be moved or removed")
    return place.name
