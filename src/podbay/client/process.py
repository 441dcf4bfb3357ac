"""A command that has been started."""

from __future__ import annotations

import binascii
import codecs
import time
from collections.abc import AsyncGenerator, Callable

from podbay.client.api import Api, Events, Json
from podbay.client.models import CommandFailed, Output, ProcessInfo, Result, build
from podbay.errors import Conflict, ServiceUnavailable

_INPUT_PIECE = 1024 * 1024
_RECONNECT_SECONDS = 60


class AsyncProcess:
    """Iterate it for its output. The server keeps that, so each iteration and each `wait` sees all of it."""

    def __init__(self, api: Api, sandbox_path: str, fields: Json, events: Events | None = None) -> None:
        self.id: str = fields["process_id"]
        self.pid: int | None = fields["pid"]
        self._api, self._path = api, f"{sandbox_path}/processes/{self.id}"
        self._events = events
        self._exit: Json | None = None
        self._truncated = False

    async def info(self) -> ProcessInfo:
        return build(ProcessInfo, await self._api.call("GET", self._path))

    async def write(self, data: str | bytes) -> None:
        """Write to its standard input or terminal. This waits while the command is not reading."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), _INPUT_PIECE):
            piece = binascii.b2a_base64(data[start : start + _INPUT_PIECE], newline=False).decode()
            await self._api.call("POST", f"{self._path}:input", {"data_base64": piece})

    async def close_stdin(self) -> None:
        await self._api.call("POST", f"{self._path}:input", {"close": True})

    async def feed(self, data: str | bytes) -> None:
        """Write all of its input. A command is free to end without reading that."""
        try:
            await self.write(data)
            await self.close_stdin()
        except Conflict as error:
            if error.details.get("reason") != "session_ended":
                raise

    async def resize(self, cols: int, rows: int) -> None:
        await self._api.call("POST", f"{self._path}:resize", {"cols": cols, "rows": rows})

    async def signal(self, number: int) -> None:
        """Signal its process group."""
        await self._api.call("POST", f"{self._path}:signal", {"signal": int(number)})

    async def kill(self) -> None:
        """End it and all its descendants."""
        await self._api.call("POST", f"{self._path}:kill")

    async def wait(
        self, *, check: bool = False, on_output: Callable[[Output], object] | None = None, capture: bool = True
    ) -> Result:
        """Wait for its end. With `capture=False` the result holds no output, and memory stays flat."""
        kept: dict[str, list[bytes]] = {"stdout": [], "stderr": [], "gap": []}
        decode = _decoder()
        chunks = self.chunks()
        try:
            async for stream, data in chunks:
                if capture:
                    kept[stream].append(data)
                if on_output:
                    on_output(decode(stream, data))
        finally:
            await chunks.aclose()
        result = self.result(b"".join(kept["stdout"]), b"".join(kept["stderr"]))
        if check and (result.exit_code or result.truncated):
            raise CommandFailed(result)
        return result

    def result(self, stdout: bytes = b"", stderr: bytes = b"") -> Result:
        if (ended := self._exit) is None:
            raise Conflict("the command's output has not been read to its end")
        timed_out = ended["status"] == "timed_out"
        return Result(
            ended["exit_code"], stdout, stderr, ended["signal"], timed_out, ended["out_of_memory"], self._truncated
        )

    async def __aiter__(self) -> AsyncGenerator[Output]:
        decode = _decoder()
        chunks = self.chunks()
        try:
            async for stream, data in chunks:
                yield decode(stream, data)
        finally:
            await chunks.aclose()

    async def chunks(self, *, follow: bool = True) -> AsyncGenerator[tuple[str, bytes]]:
        """Its output as pairs of a stream's name and bytes. A broken connection is resumed with nothing lost."""
        events, self._events = self._events, None
        position, broken_at, self._truncated = None, None, False
        while True:
            try:
                events = events or await self._api.events("GET", f"{self._path}/events", after=position, follow=follow)
                while event := await events.next():
                    kind, broken_at = event.fields["type"], None
                    if kind == "process_exited":
                        self._exit = event.fields
                    elif event.id is not None:
                        position = event.id
                        self._truncated |= kind == "resync_required"
                        yield "gap" if kind == "resync_required" else kind, event.data
                return
            except ServiceUnavailable:
                broken_at = broken_at or time.monotonic()
                if time.monotonic() - broken_at > _RECONNECT_SECONDS or not self._api.may_return():
                    raise
            finally:
                if events:
                    events.close()
                events = None
            await self._api.transport.sleep(0.2)


def _decoder() -> Callable[[str, bytes], Output]:
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr", "gap")}
    return lambda stream, data: Output(decoders[stream].decode(data), stream, data)
