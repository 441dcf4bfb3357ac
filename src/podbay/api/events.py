"""The stream of sandboxes' changes of state."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from podbay.api.context import context, tenant
from podbay.api.fields import timestamp
from podbay.api.output import last_event_id
from podbay.api.responses import EVENT_STREAM, Streamed, documented, event
from podbay.sandboxes.events import Event

router = APIRouter(prefix="/v1", tags=["sandboxes"])


def _frame(each: Event) -> bytes:
    fields = {"sandbox_id": each.sandbox_id, "name": each.name, "state": each.state, "reason": each.reason}
    return event("sandbox", each.number, time=timestamp(each.at), **fields)


@router.get("/events", response_class=Response, responses=documented(EVENT_STREAM, "`sandbox` and `reset` events"))
async def follow_sandboxes(request: Request) -> Response:
    """From now, or from after `Last-Event-ID`. A `reset` says that some were missed, so list the sandboxes again."""
    source, owner, after = context(request).fleet.events, tenant(request), last_event_id(request)

    async def frames() -> AsyncGenerator[bytes]:
        start = source.last if after is None else after
        yield event("following", start)
        async with aclosing(source.follow(start)) as batches:
            async for batch in batches:
                if batch is None:
                    yield event("reset", source.last)
                elif own := [_frame(each) for each in batch if each.tenant == owner]:
                    yield b"".join(own)

    return Streamed(frames(), EVENT_STREAM)
