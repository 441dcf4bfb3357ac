"""A sandbox's ports."""

from __future__ import annotations

from typing import NamedTuple

from podbay.client.api import Api
from podbay.client.models import build


class Port(NamedTuple):
    port: int
    public: bool
    url: str
    headers: dict[str, str]
    """With these a request to `url`, or to the server's own, reaches the port even when it is private."""


class AsyncPorts:
    def __init__(self, api: Api, sandbox_path: str) -> None:
        self._api, self._path = api, f"{sandbox_path}/ports"

    async def get(self, port: int) -> Port:
        return build(Port, await self._api.call("GET", f"{self._path}/{port:d}"))

    async def publish(self, port: int) -> Port:
        """Open it to anyone who can reach the server and has its URL."""
        return build(Port, await self._api.call("PUT", f"{self._path}/{port:d}", {"public": True}))

    async def unpublish(self, port: int) -> Port:
        return build(Port, await self._api.call("PUT", f"{self._path}/{port:d}", {"public": False}))
