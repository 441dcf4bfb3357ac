"""Calls to one server: finding it, the token, JSON, errors, pages and event streams."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from podbay import home as state
from podbay.client import local, sse
from podbay.client.transport import Body, Reply, Transport, Unreachable
from podbay.errors import InvalidRequest, PodbayError, ServiceUnavailable, family

Json = dict[str, Any]


def segment(text: str) -> str:
    return quote(text, safe="")


def error_from(fields: Json) -> PodbayError:
    error = family().get(fields["code"], PodbayError)(fields["message"])
    error.details = {each["key"]: each["value"] for each in fields.get("details", ())}
    return error


def present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def listed(values: Sequence[str]) -> list[str]:
    """A lone string is one value, not a list of letters."""
    return [values] if isinstance(values, str) else [*values]


class Resource:
    """A class whose methods start from nothing, and so have to choose a transport."""

    @staticmethod
    def _transport() -> Transport:
        from podbay.client.aio import ASYNC

        return ASYNC


class Api:
    def __init__(self, transport: Transport, url: str | None = None, token: str | None = None) -> None:
        self.transport = transport
        self._url = (url or os.environ.get("PODBAY_URL", "")).strip().rstrip("/")
        self._token = (token or os.environ.get("PODBAY_TOKEN", "")).strip()
        self._home = None if self._url else state.locate()
        if self._url and (urlsplit(self._url).scheme not in ("http", "https") or not urlsplit(self._url).hostname):
            raise InvalidRequest(f"the server's URL must start with http:// or https://, and {self._url!r} does not")
        if self._url and not (self._token and self._token.isascii() and self._token.isprintable()):
            raise InvalidRequest(f"set PODBAY_TOKEN to the token of the server at {self._url}")

    async def address(self) -> tuple[str, str]:
        if (home := self._home) is None:
            return self._url, self._token
        server = local.find(home) or await self.transport.offload(lambda: local.ensure(home))
        return server.url, server.token

    def may_return(self) -> bool:
        """Whether to reconnect a broken stream. Doing so would start a local server that its user has just stopped."""
        return self._home is None or not os.path.exists(state.stopped_file(self._home))

    async def open(
        self,
        method: str,
        path: str,
        value: object = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
    ) -> Reply:
        """Send `value` as JSON, or `body` as it is. An error reply is raised."""
        headers = dict(headers or {})
        if value is not None:
            body, headers["Content-Type"] = json.dumps(value).encode(), "application/json"
        if query:
            path += "?" + urlencode(present(**query), doseq=True, errors="surrogateescape")
        for patience in range(100, -1, -1):
            url, token = await self.address()
            try:
                reply = await self.transport.request(
                    url, method, path, headers | {"Authorization": f"Bearer {token}"}, body
                )
                break
            except Unreachable as error:
                # A local server that is just exiting holds its lock for a moment longer than its port.
                if self._home is None or not patience:
                    raise ServiceUnavailable(f"cannot reach the server at {url}: {error}") from None
                await self.transport.sleep(0.1)
            except ConnectionError as error:
                raise ServiceUnavailable(f"lost the connection to the server at {url}: {error}") from None
        if reply.status >= 300:
            text = await read_all(reply)
            try:
                failure = error_from(json.loads(text))
            except (ValueError, KeyError, TypeError):
                kind = ServiceUnavailable if reply.status in (502, 503, 504) else PodbayError
                failure = kind(f"{url} answered {reply.status}, and not as a Podbay server would")
            raise failure
        return reply

    async def call(self, method: str, path: str, value: object = None, **options: Any) -> Json:
        answer: Json = json.loads(await read_all(await self.open(method, path, value, **options)))
        return answer

    async def pages(self, path: str, **query: object) -> list[Json]:
        page = await self.call("GET", path, query={"limit": 1000, **query})
        items: list[Json] = page["data"]
        while cursor := page["next_cursor"]:
            page = await self.call("GET", path, query={"limit": 1000, "cursor": cursor, **query})
            items += page["data"]
        return items

    async def events(
        self, method: str, path: str, /, value: object = None, after: int | None = None, **query: object
    ) -> Events:
        headers = {"Accept": "text/event-stream"} | ({} if after is None else {"Last-Event-ID": str(after)})
        return Events(await self.open(method, path, value, query=query, headers=headers))


async def read_all(reply: Reply) -> bytes:
    parts = []
    with closing(reply):
        try:
            while data := await reply.read():
                parts.append(data)
        except ConnectionError:
            raise ServiceUnavailable("the server's reply broke off") from None
    return b"".join(parts)


class Events:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._parser = sse.Parser()
        self._ready: deque[sse.Event] = deque()

    async def next(self) -> sse.Event | None:
        """The next event, or None at the end. An `error` event is raised."""
        try:
            while not self._ready:
                if not (data := await self._reply.read()):
                    return None
                self._ready.extend(self._parser.feed(data))
        except ConnectionError:
            self.close()
            raise ServiceUnavailable("the server's event stream broke off") from None
        if (event := self._ready.popleft()).fields["type"] == "error":
            self.close()
            raise error_from(event.fields)
        return event

    async def expect(self) -> Json:
        if event := await self.next():
            return event.fields
        raise ServiceUnavailable("the server's event stream ended early")

    def close(self) -> None:
        self._reply.close()
