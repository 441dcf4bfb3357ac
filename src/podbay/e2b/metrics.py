"""The control plane's routes for metrics and logs."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from typing import Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from podbay.api.fields import timestamp
from podbay.api.responses import reply
from podbay.e2b.messages import Message, Routes, query
from podbay.e2b.state import State
from podbay.sandboxes.sandbox import Sandbox

routes: Routes[State, Request] = Routes()


class _Span(Message):
    start: int = 0
    end: int = 2**63


class _Logs(Message):
    start: int | None = None
    cursor: int | None = None
    limit: int = Field(1000, ge=0)
    direction: Literal["forward", "backward"] = "forward"
    level: Literal["debug", "info", "warn", "error"] = "debug"
    search: str = ""


@routes.on("GET /sandboxes/{sandbox}/metrics")
async def metrics(state: State, request: Request) -> Response:
    span, sandbox = query(request, _Span), state.named(request)
    return reply(
        [
            {
                "timestamp": timestamp(sample.at),
                "timestampUnix": int(sample.at),
                "cpuCount": sandbox.record.vcpu,
                "cpuUsedPct": sample.cpu_percent,
                "memUsed": sample.memory_used_bytes,
                "memTotal": sample.memory_bytes,
                "memCache": sample.memory_cache_bytes,
                "diskUsed": sample.disk_used_bytes,
                "diskTotal": sample.disk_bytes,
            }
            for sample in await state.context.metrics.history(sandbox)
            if span.start <= int(sample.at) <= span.end
        ]
    )


def _happenings(sandbox: Sandbox) -> Iterator[tuple[float, str]]:
    yield sandbox.record.created_at, f"Sandbox created from {sandbox.record.template}"
    for each in sandbox.commands.list(running=False, after="", limit=2**31):
        command = each.command if isinstance(each.command, str) else shlex.join(each.command)
        yield each.created_at, f"Process {each.pid} started: {command[:1000]}"
        if ending := each.ending:
            yield ending["at"], f"Process {each.pid} ended: {ending['status']}, exit code {ending['exit_code']}"


@routes.on("GET (/v2)?/sandboxes/{sandbox}/logs")
async def logs(state: State, request: Request) -> Response:
    """What a sandbox has run. Positions are in milliseconds."""
    wanted = query(request, _Logs)
    backward, edge = wanted.direction == "backward", wanted.cursor or wanted.start
    found = [
        (timestamp(at), message)
        for at, message in sorted(_happenings(state.named(request)), reverse=backward)
        if (edge is None or (int(at * 1000) <= edge if backward else int(at * 1000) >= edge))
        and wanted.search in message
        and wanted.level in ("debug", "info")
    ][: wanted.limit]
    entries = [{"timestamp": at, "message": message, "level": "info", "fields": {}} for at, message in found]
    if request.scope["path"].startswith("/v2/"):
        return reply({"logs": entries})
    return reply(
        {
            "logs": [{"timestamp": each["timestamp"], "line": json.dumps(each)} for each in entries],
            "logEntries": entries,
        }
    )
