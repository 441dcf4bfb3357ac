"""Answers the requests under /dashboard, which come before a browser has a key."""

from __future__ import annotations

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from podbay.api import scopes
from podbay.api.context import caller, context, sign_in
from podbay.api.ingress import Target
from podbay.api.responses import reply
from podbay.api.tokens import bearer
from podbay.dashboard.tickets import Tickets
from podbay.errors import NotFound

_ROOT = "/dashboard/"
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob:",
    # xterm.js writes its colours as inline styles. No text can become markup, and so a style, given the next two.
    "style-src 'self' 'unsafe-inline'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    # A site that opens the dashboard keeps no handle with which to steer it.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Dashboard:
    def __init__(self) -> None:
        self._files = StaticFiles(directory=Path(__file__).parent / "static")
        self._tickets = Tickets()

    def __call__(self, scope: Scope, target: Target | None) -> ASGIApp | None:
        ours = scope["path"] in ("/", _ROOT[:-1]) or scope["path"].startswith(_ROOT)
        return self._serve if ours and not target and scope["type"] == "http" else None

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope))
        response.headers.update(_HEADERS | {"Cache-Control": "no-store" if scope["method"] == "POST" else "no-cache"})
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path: str = request.scope["path"]
        if not path.startswith(_ROOT):
            return RedirectResponse(_ROOT[1:])
        name, token = path.removeprefix(_ROOT), bearer(request.headers.get("authorization", ""))
        if (request.method, name) == ("POST", "tickets"):
            sign_in(request, context(request).keyring.find(token), scopes.Scope.READ)
            return reply({"ticket": self._tickets.issue(caller(request).id, token)}, 201)
        if (request.method, name) == ("POST", "tickets:redeem"):
            return reply({"token": self._tickets.redeem(token)})
        try:
            return await self._files.get_response(name or "index.html", request.scope)
        except HTTPException:
            raise NotFound(f"the dashboard has no {request.method} {name[:200]!r}") from None
