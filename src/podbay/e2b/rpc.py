"""The Connect protocol, in the JSON form that E2B's clients speak."""

from __future__ import annotations

import asyncio
import json
import struct
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response

from podbay.api.gate import MAX_JSON
from podbay.api.responses import reply
from podbay.e2b import messages
from podbay.e2b.messages import M, decode
from podbay.errors import InvalidRequest, PodbayError
from podbay.sandboxes.ports import Refused

STREAM = "application/connect+json"
_HEADER = struct.Struct(">BI")
_LAST = 2
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "failed_precondition",
    429: "resource_exhausted",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}


class DeadlineExceeded(PodbayError):
    status = 504


def is_call(request: Request) -> bool:
    return bool(request.scope["path"].startswith(("/process.", "/filesystem.")))


def _error(error: PodbayError) -> dict[str, str]:
    code = "already_exists" if error.details.get("errno") == "EEXIST" else _CODES.get(error.status, "internal")
    return {"code": code, "message": error.message}


def refusal(error: PodbayError) -> Response:
    # At E2B it is a proxy that answers for a sandbox that is not running.
    return messages.refusal(error) if isinstance(error, Refused) else reply(_error(error), error.status)


def envelope(data: bytes, flags: int = 0) -> bytes:
    return _HEADER.pack(flags, len(data)) + data


def frame(value: object) -> bytes:
    return envelope(json.dumps(value).encode())


def ending(error: PodbayError | None = None) -> bytes:
    return envelope(json.dumps({"error": _error(error)} if error else {}).encode(), _LAST)


async def incoming(request: Request, model: type[M]) -> AsyncIterator[M]:
    data = bytearray()
    async for piece in request.stream():
        data += piece
        while len(data) >= _HEADER.size:
            flags, length = _HEADER.unpack_from(data)
            if flags or length > MAX_JSON:
                raise InvalidRequest(f"a message is uncompressed JSON, of at most {MAX_JSON} bytes")
            if len(data) < (end := _HEADER.size + length):
                break
            yield decode(model, bytes(data[_HEADER.size : end]))
            del data[:end]
    if data:
        raise InvalidRequest("the request ends in the middle of a message")


async def only(request: Request, model: type[M]) -> M:
    found: list[M] = []
    async for message in incoming(request, model):
        if found:
            raise InvalidRequest("this call takes one message")
        found.append(message)
    if not found:
        raise InvalidRequest("the request holds no message")
    return found[0]


def number(request: Request, header: str) -> int | None:
    text = request.headers.get(header, "")
    if text and not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise InvalidRequest(f"{header} must be a whole number")
    return int(text) if text else None


async def paced(
    source: AsyncGenerator[bytes], interval: float | None, filler: bytes, halt: asyncio.Future[PodbayError]
) -> AsyncGenerator[bytes]:
    """After the first item, fill each silence of `interval` seconds. Raise the result of `halt` once it has one."""
    async with aclosing(source):
        yield await anext(source)
        while True:
            step = asyncio.ensure_future(anext(source, None))
            try:
                while not (await asyncio.wait((step, halt), timeout=interval, return_when="FIRST_COMPLETED"))[0]:
                    yield filler
                if not step.done():
                    raise halt.result()
            finally:
                if step.cancel():
                    await asyncio.gather(step, return_exceptions=True)
            if (data := step.result()) is None:
                return
            yield data
