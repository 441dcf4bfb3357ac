"""The commands of one sandbox."""

from __future__ import annotations

import asyncio
import builtins
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from podbay.errors import Conflict, NotFound, PodbayError, RateLimited
from podbay.ids import ordered_id
from podbay.machine.channel import Channel, Stream
from podbay.sandboxes.output import Output
from podbay.sandboxes.process import Process
from podbay.snapshots.formats import Running
from podbay.snapshots.retention import Kind
from podbay.store.ledger import Ledger
from podbay.store.records import ProcessRecord

if TYPE_CHECKING:
    from podbay.sandboxes.sandbox import Sandbox

# Half of what the channel carries, so that there is always room for the call that kills one.
MAX_RUNNING = 512


@dataclass(frozen=True)
class Command:
    command: list[str] | str
    """A list is argv. A string is for the guest's shell."""
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    user: str | None = None
    timeout: float | None = None
    stdin: bool = False
    pty: tuple[int, int] | None = None
    tag: str | None = None
    stand_in: str | None = None
    """A program to run if the one that is named is missing."""


class Commands:
    def __init__(self, sandbox: Sandbox, ledger: Ledger, allowance: int) -> None:
        self._sandbox, self._ledger, self._allowance = sandbox, ledger, allowance
        self._running: dict[str, Process] | None = None
        self._relays: set[asyncio.Task[None]] = set()

    @cached_property
    def _output(self) -> Output:
        return Output(self._sandbox.folder / "output", self._allowance)

    def begin(self) -> None:
        """For a new sandbox, which spares its first command a look at the database."""
        self._running = {}

    @property
    def running(self) -> dict[str, Process]:
        if self._running is None:
            records = self._ledger.list_processes(self._sandbox.id, running=True)
            self._running = {record.id: self._process(record) for record in records}
            for process in self._running.values():
                process.log.recover()
        return self._running

    def _process(self, record: ProcessRecord) -> Process:
        return Process(record, self._output.log(record.id), self._ledger)

    async def start(self, command: Command) -> Process:
        """Returns once the guest has started it."""
        if len(self.running) >= MAX_RUNNING:
            raise RateLimited(f"a sandbox runs at most {MAX_RUNNING} commands at once")
        if self._sandbox.record.habits.get("snapshots") == Kind.COMMAND:
            await self._sandbox.snapshot(kind=Kind.COMMAND)
        process_id, stdin = ordered_id("proc"), command.stdin or command.pty is not None
        request = vars(command) | {"id": process_id, "env": {**self._sandbox.env, **command.env}, "stdin": stdin}
        stream = await (await self._sandbox.channel()).open("run", **request)
        # The row is written while the guest is starting the program.
        record = ProcessRecord(
            id=process_id,
            sandbox_id=self._sandbox.id,
            stream=stream.number,
            command=command.command,
            user=command.user or self._sandbox.config.user or "root",
            cwd=None,
            tag=command.tag,
            stdin=stdin,
            pty=command.pty is not None,
            created_at=time.time(),
        )
        try:
            self._ledger.add_process(record)
        except BaseException:
            stream.close()
            raise
        self._relay(process := self._process(record), stream)
        try:
            await process.started()
        except PodbayError:
            if record.ending:
                self._ledger.remove_process(record)
            raise
        return process

    def _relay(self, process: Process, stream: Stream) -> None:
        async def relay() -> None:
            await process.relay(stream)
            if process.record.ending and self.running.get(process.record.id) is process:
                del self.running[process.record.id]

        self.running[process.record.id], process.stream = process, stream
        task = asyncio.create_task(relay())
        self._relays.add(task)
        task.add_done_callback(self._relays.discard)

    def marks(self) -> builtins.list[Running]:
        """For a snapshot, while the guest is frozen: it still holds every message after those that are stored."""
        unfinished = [process for process in self.running.values() if not process.record.ending]
        return [Running(**vars(process.record), stored=process.stored) for process in unfinished]

    def adopt(self, channel: Channel) -> None:
        """Carry on with the commands that an earlier server left running."""
        for process in list(self.running.values()):
            self._relay(process, channel.adopt(process.record.stream, process.stored))

    def resume(self, channel: Channel, marks: Sequence[Running]) -> None:
        """Make the commands those of a snapshot. One that has ended since runs again, and a later one is over."""
        self.end(
            Conflict("the sandbox was rolled back to before this command", reason="rolled_back"), [m.id for m in marks]
        )
        for mark in marks:
            process = self.running.get(mark.id)
            if process is None or process.record.ending:
                if not (record := self._ledger.find_process(self._sandbox.id, mark.id)):
                    record = ProcessRecord(sandbox_id=self._sandbox.id, **mark.model_dump(exclude={"stored"}))
                    self._ledger.add_process(record)
                process = self._process(record)
            process.record.cwd = mark.cwd
            process.rewind(mark.stored)
            self._ledger.update_process(process.record)
            self._relay(process, channel.adopt(mark.stream, mark.stored))

    def end(self, error: PodbayError, sparing: Collection[str] = ()) -> None:
        for process_id in self.running.keys() - set(sparing):
            self.running.pop(process_id).abandon(error)

    def release(self, error: PodbayError) -> None:
        for process in (self._running or {}).values():
            process.interrupt(error)

    def get(self, process_id: str) -> Process:
        if process := self.running.get(process_id):
            return process
        if record := self._ledger.find_process(self._sandbox.id, process_id):
            return self._process(record)
        raise NotFound(f"the sandbox has no process {process_id!r}")

    def list(self, *, running: bool, after: str, limit: int, newest: bool = False) -> list[ProcessRecord]:
        return self._ledger.list_processes(self._sandbox.id, running=running, after=after, limit=limit, newest=newest)

    async def signal(self, process_id: str, number: int) -> None:
        """Signal its process group. SIGKILL goes to every descendant, even after the command itself has ended."""
        self.get(process_id)
        await (await self._sandbox.channel()).call("signal", id=process_id, signal=number)

    async def resize(self, process_id: str, columns: int, rows: int) -> None:
        if not self.get(process_id).record.pty:
            raise Conflict("the command has no terminal")
        await (await self._sandbox.channel()).call("resize", id=process_id, pty=(columns, rows))

    async def write(self, process_id: str, data: bytes, *, close: bool = False) -> None:
        await self._sandbox.channel()
        await self.get(process_id).write(data, close=close)

    async def settle(self) -> None:
        """Wait for the relays, once the channel has failed."""
        await asyncio.gather(*self._relays)
