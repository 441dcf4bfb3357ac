"""What all of E2B's services share: a table of routes, JSON bodies and errors."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Generic, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.gate import MAX_JSON
from podbay.api.responses import reply
from podbay.errors import InvalidRequest, NotFound, PodbayError

P = ParamSpec("P")
M = TypeVar("M", bound=BaseModel)


class Message(BaseModel):
    """Unknown fields are ignored, as E2B's servers ignore them."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Routes(Generic[P]):
    def __init__(self) -> None:
        self._table: list[tuple[re.Pattern[str], Callable[P, Awaitable[Response]]]] = []

    @staticmethod
    def join(*tables: Routes[P]) -> Routes[P]:
        joined: Routes[P] = Routes()
        joined._table = [entry for each in tables for entry in each._table]
        return joined

    def on(self, pattern: str) -> Callable[[Callable[P, Awaitable[Response]]], Callable[P, Awaitable[Response]]]:
        """A regular expression for `METHOD /path`, in which `{name}` stands for one segment."""

        def add(handler: Callable[P, Awaitable[Response]]) -> Callable[P, Awaitable[Response]]:
            self._table.append((re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)), handler))
            return handler

        return add

    def find(self, request: Request) -> Callable[P, Awaitable[Response]]:
        line = f"{request.method} {request.scope['path']}"
        for pattern, handler in self._table:
            if found := pattern.fullmatch(line):
                request.scope["path_params"] = found.groupdict()
                request.scope["handler"] = f"e2b_{handler.__module__.rpartition('.')[2]}_{handler.__name__.strip('_')}"
                return handler
        raise NotFound(f"Podbay does not serve {line[:200]}")


def decode(model: type[M], value: bytes | dict[str, str]) -> M:
    try:
        return model.model_validate_json(value or b"{}") if isinstance(value, bytes) else model.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:200] or "body"
        raise InvalidRequest(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None


async def whole(request: Request) -> bytes:
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > MAX_JSON:
            raise InvalidRequest(f"a message is at most {MAX_JSON} bytes")
    return bytes(data)


async def body(request: Request, model: type[M]) -> M:
    return decode(model, await whole(request))


def query(request: Request, model: type[M]) -> M:
    return decode(model, dict(request.query_params))


def no_content() -> Response:
    return Response(status_code=204)


def problem(error: PodbayError) -> dict[str, object]:
    full = error.details.get("errno") in ("ENOSPC", "EDQUOT")
    return {"code": 507 if full else error.status, "message": error.message}


def refusal(error: PodbayError) -> Response:
    fields = problem(error)
    response = reply(fields, int(str(fields["code"])))
    if error.status == 502:
        response.headers["Should-Retry"] = "false"
    return response
