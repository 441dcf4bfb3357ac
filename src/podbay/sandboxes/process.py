"""One command: the relay from its stream to its log, its input, and its ending."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from podbay import wire
from podbay.errors import Conflict, InvalidRequest, PodbayError, ServiceUnavailable
from podbay.machine.channel import Stream, outcome
from podbay.sandboxes.guest_data import parse
from podbay.sandboxes.output import Chunk, Log, Reader
from podbay.store.ledger import Ledger
from podbay.store.records import Ending, ProcessRecord

TIMED_OUT = 124


class _Started(BaseModel):
    pid: Annotated[int, Field(gt=0, lt=2**31)] | None
    cwd: Annotated[str, Field(max_length=8192)]


class _Ended(BaseModel):
    code: Annotated[int, Field(ge=-64, le=255)]
    timed_out: bool
    oom: bool


class Gap(NamedTuple):
    """Output up to and including this chunk is no longer kept."""

    through: int


class Process:
    def __init__(self, record: ProcessRecord, log: Log, ledger: Ledger) -> None:
        self.record, self.log = record, log
        self.stream: Stream | None = None
        """It has none while its sandbox is suspended, and gets a new one when that is rolled back."""
        self._ledger = ledger
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._input_open = record.stdin
        self._error: PodbayError | None = None
        if record.ending:
            log.last = record.ending["chunks"]

    @property
    def stored(self) -> int:
        """How many messages of its stream are in the record and the log. The first says that it started."""
        logged = self.log.last - self.record.shift
        return logged + 1 if logged > 0 or self.record.cwd is not None else 0

    def rewind(self, stored: int) -> None:
        """Take up its stream at another point, adding to the same log."""
        self.record.ending, self.record.shift = None, self.log.last - max(0, stored - 1)
        self._input_open = self.record.stdin

    async def relay(self, stream: Stream) -> None:
        """Store all that the agent sends. It is acknowledged only after that, so a new server can ask for the rest."""
        try:
            with stream:
                if not stream.inbox.used:
                    started = parse(_Started, await stream.note())
                    self.record.pid, self.record.cwd = started.pid, started.cwd
                    self._notify()
                    self._ledger.update_process(self.record)
                while (frame := await stream.receive()).kind in (wire.DATA, wire.ERRORS) and not stream.severed:
                    self.log.append(frame.kind, frame.payload)
                    self._notify()
                if not stream.severed:
                    self._end(parse(_Ended, outcome(frame)))
                    # Readers go first. The agent keeps the result until the stream closes, after it is stored.
                    await asyncio.sleep(0)
                    self._ledger.update_process(self.record)
        except PodbayError as error:
            # When the whole channel has failed, it is for the sandbox to say what has become of its commands.
            if not stream.severed:
                self.abandon(error)

    def abandon(self, error: PodbayError) -> None:
        """End it without a status."""
        if not self.record.ending:
            self.record.ending = Ending(
                status="unknown",
                exit_code=None,
                signal=None,
                out_of_memory=False,
                error=error.message,
                chunks=self.log.last,
                at=time.time(),
            )
            self.interrupt(error)
            with suppress(ServiceUnavailable):  # the next server finds it running, and ends it again
                self._ledger.update_process(self.record)

    def interrupt(self, error: PodbayError) -> None:
        """Send its readers away."""
        self._error = error
        self.log.close()
        self._notify()

    def _end(self, ended: _Ended) -> None:
        signal = -ended.code if ended.code < 0 else None
        self.record.ending = Ending(
            status="timed_out" if ended.timed_out else "signaled" if signal else "exited",
            exit_code=TIMED_OUT if ended.timed_out else 128 + signal if signal else ended.code,
            signal=signal,
            out_of_memory=ended.oom,
            error=None,
            chunks=self.log.last,
            at=time.time(),
        )
        self.log.close()
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def started(self) -> None:
        while self.record.cwd is None and not self._error:
            await self._changed.wait()
        if self._error and self.record.cwd is None:
            raise self._error

    def require_position(self, position: int) -> None:
        # After a restart the log may not have caught up with what a reader was sent, so only an ended one can tell.
        if self.record.ending and position > self.log.last:
            raise InvalidRequest(f"the command's last event id is {self.log.last}", field="Last-Event-ID")

    async def output(self, position: int = 0, *, follow: bool = True) -> AsyncIterator[list[Chunk | Gap]]:
        """Batches of output from after the chunk numbered `position`, until the command has ended."""
        reader = Reader(self.log, position)
        while True:
            batch: list[Chunk | Gap] = []
            for chunk in reader.read():
                batch += [Gap(chunk.number - 1), chunk] if chunk.number > position + 1 else [chunk]
                position = chunk.number
            if not batch and position < self.log.last:
                position = reader.position = self.log.last
                batch.append(Gap(position))
            if batch:
                yield batch
                await asyncio.sleep(0)  # a fast reader of a long log must not keep the loop to itself
            elif ending := self.record.ending:
                if ending["error"]:
                    raise self._error or Conflict(ending["error"], reason="sandbox_not_running")
                return
            elif self._error:
                raise self._error
            elif follow:
                await self._changed.wait()
            else:
                return

    async def write(self, data: bytes, *, close: bool = False) -> None:
        """Send input, waiting while the command is not reading. One call's bytes stay together."""
        async with self._writing:
            if self.stream is None or self.stream.finished or self.record.ending:
                if data:
                    raise Conflict("the command has ended", reason="session_ended")
            elif self._input_open:
                await self.stream.send_data(data)
                if close:
                    self._input_open = self.record.pty  # on a terminal this is only Ctrl-D
                    await self.stream.send(wire.END)
            elif data:
                raise Conflict("the command's input is closed; start it with stdin set to write to it")
