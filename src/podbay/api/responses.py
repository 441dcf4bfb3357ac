"""Replies: JSON, errors, byte streams and server-sent events."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from typing_extensions import TypedDict

from podbay.errors import PodbayError, Unauthorized

EVENT_STREAM = "text/event-stream"
_KEEP_ALIVE = 15


class Detail(TypedDict):
    key: str
    value: str


class Error(TypedDict):
    code: str
    message: str
    request_id: str
    retryable: bool
    details: list[Detail]


class Ok(TypedDict):
    ok: bool


def documented(media_type: str, description: str, status: int = 200) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": description, "content": {media_type: {"schema": {"type": "string"}}}}}


def takes(media_type: str) -> dict[str, object]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": {"type": "string"}}}}}


def reply(value: object, status: int = 200) -> Response:
    """The routes build their replies from typed dictionaries, so FastAPI need not check them again on each request."""
    return Response(json.dumps(value), status, media_type="application/json")


def ok() -> Response:
    return reply(Ok(ok=True))


def describe(error: PodbayError) -> dict[str, object]:
    details = [Detail(key=key, value=value) for key, value in error.details.items()]
    return {"code": error.code, "message": error.message, "retryable": error.retryable, "details": details}


def failure(scope: Scope, error: PodbayError, status: int | None = None) -> Response:
    body = describe(error) | {"request_id": scope["request_id"]}
    response = reply({"error": body} if scope["path"].startswith("/v1/sessions/") else body, status or error.status)
    if error.retryable:
        response.headers["Retry-After"] = "1"
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def frame(kind: bytes, event_id: int | None, data: bytes) -> bytes:
    return b"%bevent: %b\ndata: %b\n\n" % (b"" if event_id is None else b"id: %d\n" % event_id, kind, data)


def event(kind: str, event_id: int | None = None, /, **fields: object) -> bytes:
    return frame(kind.encode(), event_id, json.dumps({"type": kind, **fields}).encode())


class Streamed(Response):
    """Sends what a generator yields, and closes it as soon as the client has gone.

    An error before the first item is an ordinary error reply. A later one is an `error` event in an event stream, and
    otherwise cuts the connection, so that a part cannot be taken for the whole.
    """

    def __init__(self, source: AsyncGenerator[bytes], media_type: str, status: int = 200) -> None:
        self.status_code, self.background = status, None
        self.raw_headers = [(b"content-type", media_type.encode()), (b"cache-control", b"no-cache")]
        self.raw_headers += [(b"x-accel-buffering", b"no"), (b"x-content-type-options", b"nosniff")]
        self._source, self._events = source, media_type == EVENT_STREAM

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def emit(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        async def watch(limit: asyncio.Timeout) -> None:
            with suppress(Unauthorized):  # its key has been revoked
                while True:
                    try:
                        async with asyncio.timeout(_KEEP_ALIVE):
                            if (await receive())["type"] == "http.disconnect":
                                break
                    except TimeoutError:
                        if self._events:
                            await emit(b": keep-alive\n\n")
            limit.reschedule(0)

        async with aclosing(self._source) as source:
            first = await anext(source)
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await emit(first)
            try:
                async with asyncio.timeout(None) as limit:
                    watcher = asyncio.create_task(watch(limit))
                    try:
                        async for data in source:
                            await emit(data)
                    finally:
                        watcher.cancel()
                await emit(b"", more=False)
            except TimeoutError:
                if not limit.expired():
                    raise
            except PodbayError as error:
                if self._events:
                    await emit(event("error", **describe(error)), more=False)
