"""Carries connections to a local port through the server, to a port in a sandbox."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress

import aiohttp

from podbay.client.aio import ASYNC
from podbay.client.api import Api

_PIECE = 256 * 1024


async def forward(listener: socket.socket, sandbox_id: str, port: int, report: Callable[[str], None]) -> None:
    """Serve until cancelled."""
    api = Api(ASYNC)

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        url, token = await api.address()
        address = f"{url}/v1/sandboxes/{sandbox_id}/ports/{port}/tunnel"
        with closing(writer), suppress(ConnectionResetError, BrokenPipeError):
            try:
                async with session.ws_connect(address, headers={"Authorization": f"Bearer {token}"}) as tunnel:
                    sending = asyncio.create_task(_upload(reader, tunnel))
                    try:
                        await _download(tunnel, writer)
                    finally:
                        sending.cancel()
            except aiohttp.WSServerHandshakeError as error:
                report(f"nothing listens on port {port}" if error.status == 502 else f"refused with {error.status}")
            except aiohttp.ClientConnectorError as error:
                report(f"cannot reach the server: {error}")

    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        await asyncio.start_server(carry, sock=listener, limit=_PIECE) as server,
    ):
        await server.serve_forever()


async def _upload(reader: asyncio.StreamReader, tunnel: aiohttp.ClientWebSocketResponse) -> None:
    try:
        while data := await reader.read(_PIECE):
            await tunnel.send_bytes(data)
        await tunnel.send_bytes(b"")
    except ConnectionError:
        await tunnel.close()


async def _download(tunnel: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    while (message := await tunnel.receive()).type is aiohttp.WSMsgType.BINARY:
        if message.data:
            writer.write(message.data)
            await writer.drain()
        else:
            writer.write_eof()
