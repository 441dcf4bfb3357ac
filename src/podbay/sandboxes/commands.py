"""The commands of one sandbox."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from podbay.errors import Conflict, NotFound, PodbayError, RateLimited, ServiceUnavailable
from podbay.ids import ordered_id
from podbay.machine.channel import Channel
from podbay.sandboxes.output import Output
from podbay.sandboxes.process import Process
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


class Commands:
    def __init__(self, sandbox: Sandbox, ledger: Ledger, allowance: int) -> None:
        self._sandbox, self._ledger, self._allowance = sandbox, ledger, allowance
        self.running: dict[str, Process] = {}
        self._relays: set[asyncio.Task[None]] = set()

    @cached_property
    def _output(self) -> Output:
        return Output(self._sandbox.folder / "output", self._allowance)

    async def start(self, command: Command) -> Process:
        """Returns once the guest has started it."""
        if len(self.running) >= MAX_RUNNING:
            raise RateLimited(f"a sandbox runs at most {MAX_RUNNING} commands at once")
        process_id, stdin = ordered_id("proc"), command.stdin or command.pty is not None
        request = vars(command) | {"id": process_id, "env": {**self._sandbox.env, **command.env}, "stdin": stdin}
        stream = await (await self._sandbox.channel()).open("run", **request)
        # The row is written while the guest is starting the program.
        record = ProcessRecord(
            id=process_id,
            sandbox_id=self._sandbox.id,
            stream=stream.number,
            command=command.command,
            user=command.user or "root",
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
        process = self._relay(Process(record, self._output.log(process_id), stream))
        try:
            await process.started()
        except PodbayError as error:
            if not isinstance(error, ServiceUnavailable):
                self._ledger.remove_process(process_id)
            raise
        return process

    def _relay(self, process: Process) -> Process:
        async def relay() -> None:
            try:
                with suppress(ServiceUnavailable):
                    await process.relay(self._ledger)
            finally:
                del self.running[process.record.id]

        self.running[process.record.id] = process
        task = asyncio.create_task(relay())
        self._relays.add(task)
        task.add_done_callback(self._relays.discard)
        return process

    def adopt(self, channel: Channel | None, reason: str) -> None:
        """Carry on with the commands that an earlier server left running, or end them if the VM has gone."""
        for record in self._ledger.list_processes(self._sandbox.id, running=True):
            log = self._output.log(record.id)
            log.recover()
            if channel is None:
                Process(record, log).abandon(self._ledger, reason)
            else:
                # The note that says it started is the stream's message 0, and chunk N is message N.
                stored = log.last + 1 if log.last or record.cwd is not None else 0
                self._relay(Process(record, log, channel.adopt(record.stream, stored)))

    def get(self, process_id: str) -> Process:
        if process := self.running.get(process_id):
            return process
        record = self._ledger.find_process(process_id)
        if record is None or record.sandbox_id != self._sandbox.id:
            raise NotFound(f"the sandbox has no process {process_id!r}")
        return Process(record, self._output.log(process_id))

    def list(self, *, running: bool, after: str, limit: int) -> list[ProcessRecord]:
        return self._ledger.list_processes(self._sandbox.id, running=running, after=after, limit=limit)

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
