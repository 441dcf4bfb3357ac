"""One request to a service in a sandbox, once it has been let in."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from podbay.api import ingress
from podbay.api.context import charge
from podbay.api.responses import Streamed
from podbay.e2b import rpc, views
from podbay.e2b.messages import Routes
from podbay.e2b.state import Session, State, gone, has_ended
from podbay.errors import Conflict, InvalidRequest, PodbayError, Unauthorized
from podbay.sandboxes.files import Files
from podbay.sandboxes.sandbox import Sandbox

_KEEP_ALIVE = 90


@dataclass(frozen=True)
class Call:
    state: State
    request: Request
    sandbox: Sandbox

    @property
    def session(self) -> Session:
        return self.state.session(self.sandbox)

    @property
    def user(self) -> str:
        scheme, _, credentials = self.request.headers.get("authorization", "").partition(" ")
        try:
            name = base64.b64decode(credentials).decode().partition(":")[0] if scheme.lower() == "basic" else ""
        except ValueError:
            raise Unauthorized("the Basic credentials cannot be read") from None
        return name or views.default_user(self.sandbox.config)

    @property
    def env(self) -> dict[str, str]:
        template = views.template(self.sandbox.record.template)
        return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": ingress.label(self.sandbox.id), "E2B_TEMPLATE_ID": template}

    def files(self, user: str | None = None) -> Files:
        return Files(self.sandbox, user or self.user, privileged=True)

    def explain(self, error: PodbayError) -> PodbayError:
        """The error that E2B gives in this one's place."""
        if has_ended(self.sandbox):
            # Clients give these words only for a reset connection, and programs look for them.
            return gone(Conflict(self.sandbox.record.failure or "the sandbox was killed or reached its end of life"))
        if isinstance(error, InvalidRequest) and error.message.startswith("the sandbox has no user"):
            return Unauthorized(error.message)
        return error

    async def perform(self, routes: Routes[Call]) -> Response:
        charge(self.request, self.sandbox.tenant)
        await self.state.admit(self.sandbox)
        try:
            with self.sandbox.in_use():
                return await routes.find(self.request)(self)
        except PodbayError as error:
            raise self.explain(error) from None

    async def held(self, source: AsyncGenerator[bytes], interval: float | None, filler: bytes) -> AsyncGenerator[bytes]:
        """A stream that keeps the sandbox from idling, and breaks when it is paused."""
        halt: asyncio.Future[PodbayError] = asyncio.get_running_loop().create_future()

        def on_pause() -> None:
            if not halt.done():
                halt.set_result(gone(Conflict("it was paused")))

        with self.sandbox.in_use(), self.state.context.deadlines.listening(self.sandbox, on_pause):
            try:
                async with aclosing(rpc.paced(source, interval, filler, halt)) as items:
                    async for item in items:
                        yield item
            except PodbayError as error:
                raise self.explain(error) from None

    def stream(self, frames: AsyncGenerator[bytes], keep_alive: object) -> Response:
        interval = rpc.number(self.request, "Keepalive-Ping-Interval") or _KEEP_ALIVE

        async def ended() -> AsyncGenerator[bytes]:
            try:
                async with aclosing(self.held(frames, interval, rpc.frame(keep_alive))) as items:
                    async for item in items:
                        yield item
                yield rpc.ending()
            except PodbayError as error:
                yield rpc.ending(error)

        return Streamed(ended(), rpc.STREAM)
