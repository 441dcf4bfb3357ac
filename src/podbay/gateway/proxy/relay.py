"""Copying between two connections, for tunnels and WebSockets."""

from __future__ import annotations

import asyncio

from podbay.gateway.proxy.masking import Mask
from podbay.gateway.proxy.wire import Wire


async def relay(guest: Wire, origin: Wire, mask: Mask | None = None) -> None:
    """Returns when both directions have ended. `mask` is applied to what the origin sends."""
    # What a guest sent just before it closed is still delivered.
    guest.on_lost = None
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(guest, origin, None))
            group.create_task(_copy(origin, guest, mask))
    except* OSError:
        guest.abort()
        origin.abort()
    await origin.close()


async def _copy(source: Wire, sink: Wire, mask: Mask | None) -> None:
    while data := await source.read():
        sink.write(mask.feed(data) if mask else data)
        await sink.drain()
    if sink.transport.can_write_eof() and not sink.transport.is_closing():
        sink.transport.write_eof()
    else:
        sink.transport.close()
