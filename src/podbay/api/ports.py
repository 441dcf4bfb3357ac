"""Routes for a sandbox's ports: their addresses, publishing them, and a tunnel for any TCP protocol."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response, WebSocket, WebSocketDisconnect
from typing_extensions import TypedDict

from podbay.api import ingress, proxy
from podbay.api.context import context, find
from podbay.api.fields import Body
from podbay.api.responses import reply
from podbay.sandboxes.ports import Connection

router = APIRouter(prefix="/v1/sandboxes/{sandbox}/ports/{port}", tags=["ports"])

Number = Annotated[int, Path(ge=1, le=65535)]


class SetPort(Body):
    public: bool


class Port(TypedDict):
    port: int
    public: bool
    url: str
    headers: dict[str, str]
    """With these a request to `url`, or to the server's own, reaches the port even when it is private."""


@router.get("", response_model=Port)
async def get_port(request: Request, sandbox: str, port: Number) -> Response:
    found = context(request)
    box = find(request, sandbox)
    headers = {"Podbay-Sandbox": box.id, "Podbay-Port": str(port)}
    headers["Podbay-Traffic-Token"] = found.tokens.derive(ingress.TRAFFIC, box.id)
    scheme, domain = ("https", found.domain) if found.domain else ("http", f"localhost:{request.url.port or 80}")
    url = f"{scheme}://{port}-{ingress.label(box.id)}.{domain}"
    return reply(Port(port=port, public=found.ports.exposure(box).is_public(port), url=url, headers=headers))


@router.put("", response_model=Port)
async def set_port(request: Request, sandbox: str, port: Number, body: SetPort) -> Response:
    """A public port is open to anyone who can reach the server and knows the sandbox's id."""
    found = context(request)
    await found.ports.publish(find(request, sandbox), port, body.public)
    return await get_port(request, sandbox, port)


@router.websocket("/tunnel")
async def tunnel(socket: WebSocket, sandbox: str, port: Number) -> None:
    """Binary messages are the connection's bytes. An empty one closes its direction."""
    found = context(socket)
    await found.deadlines.admit(box := find(socket, sandbox))
    async with found.ports.connect(box, port) as guest:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            await _carry(socket, guest)


async def _carry(socket: WebSocket, guest: Connection) -> None:
    async def upload() -> None:
        while (message := await socket.receive())["type"] == "websocket.receive":
            await (guest.write(data) if (data := message.get("bytes")) else guest.write_eof())

    async def download() -> None:
        while data := await guest.read():
            await socket.send_bytes(data)
        await socket.send_bytes(b"")
        await guest.drain()
        await socket.close()

    await proxy.race(upload(), download())
