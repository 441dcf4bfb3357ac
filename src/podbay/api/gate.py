"""What every request passes first: an id, who is to answer it, the token, and limits on its body."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable
from urllib.parse import quote

from prometheus_client import Histogram
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from podbay import logs
from podbay.api import ingress
from podbay.api.context import Context, sign_in
from podbay.api.keyring import has_lapsed, require_current
from podbay.api.responses import failure
from podbay.api.tokens import bearer
from podbay.errors import InvalidRequest, PodbayError

log = logging.getLogger(__name__)

MAX_JSON = 16 * 1024 * 1024
_TOO_LARGE = f"a JSON body is at most {MAX_JSON} bytes; send large files with PUT"
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_UPLOAD = re.compile(r"/v1/(sandboxes/[^/]+/(files|archive)|volumes/[^/]+/files|imports|builds/uploads)")
# A session's routes check their own tokens.
_OPEN = re.compile(r"/openapi\.json|/healthz|/readyz|/v1/sessions/[^/]+/(events|attach)")

REQUESTS = Histogram(
    "podbay_request_seconds",
    "From a request's arrival to the start of its reply",
    ["route", "status"],
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
    registry=None,
)

Front = Callable[[Scope, ingress.Target | None], ASGIApp | None]
"""Another protocol on the same port. It takes a request by returning what answers it, and checks its own tokens."""


class Gate:
    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self.context = app, context
        self.fronts: list[Front] = []
        self._active = 0
        self._active_at = time.monotonic()

    @property
    def idle_for(self) -> float:
        return 0 if self._active else time.monotonic() - self._active_at

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        given = headers.get(b"x-request-id") or headers.get(b"x-correlation-id", b"")
        request_id = given if _REQUEST_ID.fullmatch(given) else b"req_" + os.urandom(8).hex().encode()
        scope["request_id"], scope["podbay"] = request_id.decode(), self.context
        logs.request_id.set(scope["request_id"])
        answered = streaming = False
        status, arrived, replied = 0, time.monotonic(), 0.0

        def still_allowed() -> None:
            if key := scope.get("key"):
                require_current(key)

        async def checked() -> Message:
            message = await receive()
            still_allowed()
            return message

        async def tagged(message: Message) -> None:
            nonlocal answered, streaming, status, replied
            if streaming:
                still_allowed()
            if not answered:
                status, replied = message.get("status", 101), time.monotonic()
            answered, streaming = True, message.get("more_body", scope["type"] == "websocket")
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        self._active += 1
        try:
            target = scope["target"] = ingress.target(headers)
            taken = next(filter(None, (front(scope, target) for front in self.fronts)), target and ingress.serve)
            if taken:
                return await taken(scope, checked, tagged)
            if not _OPEN.fullmatch(scope["path"]):
                token = bearer(headers.get(b"authorization", b"").decode("latin-1"))
                sign_in(HTTPConnection(scope), self.context.keyring.find(token))
            # Only uploads stream their bodies. Any other is read into memory.
            streams = scope["type"] != "http" or (scope["method"] == "PUT" and _UPLOAD.fullmatch(scope["path"]))
            await self._app(scope, checked if streams else _json_only(headers, checked), tagged)
        except Exception as error:
            if answered and (key := scope.get("key")) and has_lapsed(key):
                return None  # that is what cut the stream
            code = error.status_code if isinstance(error, HTTPException) else None
            if isinstance(error, HTTPException):
                error = InvalidRequest(error.detail)
            elif not isinstance(error, PodbayError):
                log.exception("the request failed")
                error = PodbayError(f"the server failed ({error}); its log has more under {scope['request_id']}")
            if not answered:
                await failure(scope, error, code)(scope, receive, tagged)
        finally:
            if "charged" in scope:
                self.context.throttle.leave(scope["charged"])
            self._active -= 1
            self._active_at = time.monotonic()
            if answered:
                _account(scope, status, replied - arrived)


def _account(scope: Scope, status: int, seconds: float) -> None:
    # Only the names of our own routes become labels, so that no client can make up new series.
    route = getattr(scope.get("route"), "name", None) or scope.get("handler") or "other"
    REQUESTS.labels(route, status).observe(seconds)
    method, key = scope.get("method", "GET"), scope.get("key")
    if log.isEnabledFor(level := logging.INFO if status >= 400 or method != "GET" else logging.DEBUG):
        fields = {"route": route, "status": status, "ms": round(seconds * 1000, 1)}
        fields |= {"tenant": key.tenant, "key": key.id} if key else {}
        # Never the query, which may hold a signature, nor the path of a request to a guest's own server.
        path = "(port)" if route == "other" and scope.get("target") else scope["path"][:300]
        log.log(level, "%s %s %s", method, quote(path, safe="/:()"), status, extra=fields)


def _json_only(headers: dict[bytes, bytes], receive: Receive) -> Receive:
    length = int(headers.get(b"content-length", 0))
    if length > MAX_JSON:
        raise HTTPException(413, _TOO_LARGE)
    kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if kind != b"application/json" and (length or (kind and b"transfer-encoding" in headers)):
        raise HTTPException(415, "send the body as Content-Type: application/json")
    size = 0

    async def limited() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > MAX_JSON:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return limited
