"""The host's view of a jail's scratch folder, the only one that its VMM can write to.

It is a bounded tmpfs that ends with the jail, so nothing in it is ever stale and an fsync there costs nothing. The
VMM decides what each name in it is: no link is followed, and no type or size is taken on trust.
"""

from __future__ import annotations

import asyncio
import os
import socket
import stat
from contextlib import suppress
from typing import BinaryIO, Self

from podbay.errors import OperationFailed
from podbay.machine.cell import Cell, dial
from podbay.machine.launcher import SCRATCH

_PAGE = 4096
_LONGEST_NAP = 0.05


class Scratch:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._descriptor: int | None = None

    @classmethod
    async def open(cls, cell: Cell, first: str) -> Self:
        """Wait until the jail is built and its VMM listens at `first`."""
        scratch, nap = cls(cell), 0.001
        try:
            while not (scratch._enter() and scratch._listens(first)):
                await asyncio.wait([cell.ended], timeout=nap)
                nap = min(nap * 1.1, _LONGEST_NAP)
                if cell.ended.done():
                    raise OperationFailed(cell.ended.result())
        except BaseException as error:
            scratch.close()
            # The kernel says the same of a process that has just ended.
            if isinstance(error, PermissionError) and not (await asyncio.wait([cell.ended], timeout=2))[0]:
                raise OperationFailed("the server may not look into its jails; it needs CAP_SYS_PTRACE") from None
            raise
        return scratch

    def _enter(self) -> bool:
        root = f"/proc/{self._cell.pid}/root"
        # Until bubblewrap has made the mounts, the process's root is still the host's.
        with suppress(FileNotFoundError, ProcessLookupError):
            if not os.path.samefile(root, "/") and self._descriptor is None:
                self._descriptor = os.open(root + SCRATCH, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        return self._descriptor is not None

    def _listens(self, name: str) -> bool:
        with suppress(FileNotFoundError, ConnectionRefusedError), self.dial(name):
            return True
        return False

    def _path(self, name: str) -> str:
        if self._descriptor is None:
            raise OperationFailed("its VM has been let go of")
        return f"/proc/self/fd/{self._descriptor}/{name}"

    def dial(self, name: str) -> socket.socket:
        return dial(self._path(name))

    def put(self, name: str, data: bytes) -> None:
        with open(self._path(name), "xb") as file:
            os.fchmod(file.fileno(), 0o444)
            file.write(data)

    def take(self, name: str, sizes: range) -> BinaryIO:
        """Open a plain file for reading, and remove its name. Its holes are exactly the pages that were not written."""
        handle = os.open(self._path(name), os.O_PATH | os.O_NOFOLLOW)
        try:
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode) or status.st_size not in sizes:
                raise OperationFailed(f"the `{name}` that its VMM wrote is not a plain file of the right size")
            if status.st_blksize != _PAGE:
                raise OperationFailed("this host forces huge pages on tmpfs, which hides what a guest has changed")
            os.unlink(self._path(name))
            return open(f"/proc/self/fd/{handle}", "rb", buffering=0)
        finally:
            os.close(handle)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
