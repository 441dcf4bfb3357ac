"""A command's life as events, for server-sent events and for WebSocket alike."""

from __future__ import annotations

import binascii
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from starlette.requests import HTTPConnection

from podbay import wire
from podbay.api.responses import frame
from podbay.errors import InvalidRequest
from podbay.sandboxes.lifecycle import State
from podbay.sandboxes.process import Gap, Process
from podbay.sandboxes.sandbox import Sandbox


class Event(NamedTuple):
    kind: bytes
    id: int | None
    data: bytes


def _event(kind: str, event_id: int | None = None, /, **fields: object) -> Event:
    return Event(kind.encode(), event_id, json.dumps({"type": kind, **fields}).encode())


def last_event_id(connection: HTTPConnection) -> int | None:
    text = connection.headers.get("last-event-id", "").strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 17):
        raise InvalidRequest("Last-Event-ID must be the id of one of this stream's events", field="Last-Event-ID")
    return int(text) if text else None


async def events(
    sandbox: Sandbox, process: Process, position: int | None, follow: bool = True
) -> AsyncGenerator[list[Event]]:
    """Batches of events from after `position`, or from the start."""
    record, truncated = process.record, False
    process.require_position(position or 0)
    with sandbox.in_use():
        if follow and not record.ending and sandbox.record.state != State.RUNNING:
            await sandbox.channel()
        opening = [_event("attached", session_id=record.id, route_generation=1, current_node_id=sandbox.record.node)]
        if position is None:
            opening.append(_event("process_started", process_id=record.id, pid=record.pid))
        yield opening
        async for pieces in process.output(position or 0, follow=follow):
            batch = []
            for piece in pieces:
                if isinstance(piece, Gap):
                    truncated = True
                    batch.append(_event("resync_required", piece.through, reason="cursor_out_of_window"))
                else:
                    # Base64 needs no escaping, and a JSON encoder would take longer to find that out than all the rest.
                    kind, text = (
                        b"stdout" if piece.kind == wire.DATA else b"stderr",
                        binascii.b2a_base64(piece.data, newline=False),
                    )
                    data = b'{"type": "%b", "seq": %d, "data_base64": "%b"}' % (kind, piece.number, text)
                    batch.append(Event(kind, piece.number, data))
            yield batch
        if ending := record.ending:
            facts = {name: ending.get(name) for name in ("exit_code", "status", "signal", "out_of_memory")}
            yield [_event("process_exited", process_id=record.id, output_truncated=truncated, **facts)]


async def server_sent(batches: AsyncGenerator[list[Event]], prefix: bytes = b"") -> AsyncGenerator[bytes]:
    async with aclosing(batches):
        async for batch in batches:
            yield b"".join([prefix, *(frame(*each) for each in batch)])
            prefix = b""
