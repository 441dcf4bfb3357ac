"""The route for a sandbox's use of processors, memory and disk."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from typing_extensions import TypedDict

from podbay.api.context import context, find
from podbay.api.fields import Time, timestamp
from podbay.api.responses import reply
from podbay.sandboxes import metrics

router = APIRouter(prefix="/v1/sandboxes/{sandbox}", tags=["sandboxes"])


class Sample(metrics.Sample):
    at: Time  # type: ignore[assignment]


class Samples(TypedDict):
    samples: list[Sample]


@router.get("/metrics", response_model=Samples)
async def get_metrics(
    request: Request,
    sandbox: str,
    last: Annotated[int, Query(ge=0, description="Only the newest so many; 0 means all")] = 0,
) -> Response:
    """Oldest first. From the first call on, there is one for every five seconds awake in the last hour."""
    history = await context(request).metrics.history(find(request, sandbox))
    return reply({"samples": [vars(sample) | {"at": timestamp(sample.at)} for sample in history[-last:]]})
