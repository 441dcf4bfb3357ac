"""Routes for a sandbox's deadline."""

import time

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import context, find
from podbay.api.fields import Body, Duration, Time, timestamp
from podbay.api.responses import reply
from podbay.sandboxes import deadlines
from podbay.sandboxes.deadlines import Action

router = APIRouter(prefix="/v1/sandboxes/{sandbox}/deadline", tags=["sandboxes"])


class SetDeadline(Body):
    after: Duration | None
    action: Action = "delete"
    renewal: Duration | None = None
    retention: Duration | None = None


class Deadline(TypedDict):
    at: Time
    action: Action
    renewal: float | None
    retention: float | None


class Current(TypedDict):
    deadline: Deadline | None


def _view(deadline: deadlines.Deadline | None) -> Response:
    fields = deadline and deadline.model_dump(exclude={"enforced"}) | {"at": timestamp(deadline.at)}
    return reply({"deadline": fields})


@router.get("", response_model=Current)
async def get_deadline(request: Request, sandbox: str) -> Response:
    return _view(context(request).deadlines.get(find(request, sandbox)))


@router.put("", response_model=Current)
async def set_deadline(request: Request, sandbox: str, body: SetDeadline) -> Response:
    """A null `after` removes it. Once it has put a sandbox to sleep, traffic to a port wakes that only if there is a
    `renewal`, which is then the new deadline. After `retention` asleep, the sandbox is deleted."""
    deadline = None
    if body.after is not None:
        deadline = deadlines.Deadline(at=time.time() + body.after, **body.model_dump(exclude={"after"}))
    await context(request).deadlines.set(find(request, sandbox), deadline)
    return _view(deadline)
