"""The made-up addresses that guests are given for names.

An alias is a hash of its name, so it is the same after any restart, restore or fork, on any node. TLS and HTTP
repeat the name, and an exact rule holds it. Only other TCP under a wildcard or `public` needs to know which names
the sandbox has looked up.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache

_PREFIX = "198.18."
_CAPACITY = 1024


@lru_cache(maxsize=4096)
def alias(name: str) -> str:
    number = int.from_bytes(hashlib.blake2s(name.encode(), digest_size=8).digest())
    # Some programs take a last byte of 0 or 255 for a broadcast address.
    return f"{_PREFIX}{number % 256}.{number // 256 % 254 + 1}"


def is_alias(address: str) -> bool:
    return address.startswith(_PREFIX)


class Lookups:
    """The names that one sandbox looked up last. Never shared: a neighbour could plant a name with the same alias."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._aliases)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self._aliases.pop(name, None)
            self._aliases[name] = alias(name)
            if len(self._aliases) > _CAPACITY:
                del self._aliases[next(iter(self._aliases))]

    def behind(self, address: str) -> list[str]:
        """The names with this alias, the latest first."""
        return [name for name, known in reversed(self._aliases.items()) if known == address]
