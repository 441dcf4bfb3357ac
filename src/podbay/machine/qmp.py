"""A client for QEMU's monitor protocol."""

from __future__ import annotations

import asyncio
import json
import socket
from collections.abc import Mapping
from typing import Any

from podbay.errors import OperationFailed
from podbay.machine.cell import printable

_PATIENCE = 120


class Qmp:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._lock = asyncio.Lock()
        self._number = 0
        # Not waited for: commands are carried out in order, and the next one skips this reply.
        writer.write(b'{"execute": "qmp_capabilities"}\n')

    @classmethod
    async def open(cls, connection: socket.socket) -> Qmp:
        return cls(*await asyncio.open_unix_connection(sock=connection))

    async def execute(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        async with self._lock:
            self._number += 1
            request = {"execute": command, "arguments": arguments or {}, "id": self._number}
            try:
                self._writer.write(json.dumps(request).encode() + b"\n")
                async with asyncio.timeout(_PATIENCE):
                    while (reply := json.loads(await self._reader.readline())).get("id") != self._number:
                        await asyncio.sleep(0)
            except (OSError, ValueError, AttributeError, RuntimeError):
                raise OperationFailed(f"QEMU did not answer `{command}`") from None
        if "return" not in reply:
            raise OperationFailed(f"QEMU refused `{command}`: {printable(str(reply.get('error')).encode())}")
        return reply["return"]

    def close(self) -> None:
        self._writer.close()
