"""The service's end of a kernel, for each language."""

from __future__ import annotations

import codecs
import json
import os
import shlex
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import zmq
from jupyter_client.session import Session

from .nursery import Nursery

Event = dict[str, Any]
DONE = {"type": "done"}

_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
_BASH = """
trap 'return 130 2>/dev/null' INT
while read -r -u {requests} _; do
  source {cell}.before; source {cell}; _podbay_status=$?; eval "$_podbay_after"; echo $_podbay_status >&{replies}
done
"""


class Cell(NamedTuple):
    code: str
    lasting: dict[str, str]
    """Variables to set for good."""
    passing: dict[str, str]
    """Variables to set for this cell alone."""
    first: bool
    silent: bool


class Kernel(ABC):
    sources: list[Any]
    """What to poll for `read`."""

    def __init__(self, pid: int, resources: ExitStack) -> None:
        self._pid, self._resources = pid, resources
        self.exited = os.pidfd_open(pid)
        resources.callback(os.close, self.exited)

    @abstractmethod
    def submit(self, cell: Cell) -> None: ...

    @abstractmethod
    def read(self, source: Any) -> Iterator[Event]: ...

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self._resources.close()


class Python(Kernel):
    def __init__(self, folder: str, cwd: str, nursery: Nursery) -> None:
        ports = {f"{name}_port": number for number, name in enumerate(_CHANNELS, 1)}
        # Only root can reach the folder, so messages need no signature.
        Path(folder, "kernel.json").write_text(
            json.dumps({"transport": "ipc", "ip": f"{folder}/k", "key": "", **ports})
        )
        super().__init__(nursery.start(f"{folder}/kernel.json", cwd), ExitStack())
        self._session, self._cell = Session(key=b""), ""
        self._shell, self._output = (zmq.Context.instance().socket(kind) for kind in (zmq.DEALER, zmq.SUB))
        self._output.subscribe(b"")
        self._output.rcvhwm = 0
        for number, socket in enumerate((self._shell, self._output), 1):
            self._resources.callback(socket.close, 0)
            socket.reconnect_ivl = 20
            socket.connect(f"ipc://{folder}/k-{number}")
        self.sources = [self._output, self._shell]
        self._await_subscription()

    def _await_subscription(self) -> None:
        """What is published before a subscription has arrived is lost."""
        poller = zmq.Poller()
        for source in (self._output, self._shell, self.exited):
            poller.register(source, zmq.POLLIN)
        self._session.send(self._shell, "kernel_info_request")
        while not {self._output, self.exited} & dict(poller.poll()).keys():
            self._shell.recv_multipart()
            self._session.send(self._shell, "kernel_info_request")

    def submit(self, cell: Cell) -> None:
        content = {"code": cell.code, "silent": False, "store_history": not cell.silent}
        content |= {"allow_stdin": False, "stop_on_error": False}
        settings = {"lasting": cell.lasting, "passing": cell.passing, "first": cell.first}
        self._cell = self._session.send(self._shell, "execute_request", content, metadata=settings)["msg_id"]

    def read(self, source: Any) -> Iterator[Event]:
        parts = source.recv_multipart()
        # Not `Session.recv`, which spends longer parsing dates than a short cell takes to run.
        start = parts.index(b"<IDS|MSG>") + 2
        if source is self._shell or json.loads(parts[start + 1]).get("msg_id") != self._cell:
            return
        kind, content = json.loads(parts[start])["msg_type"], json.loads(parts[start + 3].decode(errors="replace"))
        if kind == "stream":
            yield {"type": content["name"], "text": content["text"]}
        elif kind in ("execute_result", "display_data", "update_display_data"):
            yield {"type": "result", "data": content["data"], "main": kind == "execute_result"}
        elif kind == "error":
            yield failure(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        elif kind == "status" and content["execution_state"] == "idle":
            yield DONE


class _Piped(Kernel):
    """A program that reads a line for each cell from one pipe, and answers with a line on another."""

    def __init__(self, folder: str, cwd: str, nursery: Nursery) -> None:
        self._folder, resources = folder, ExitStack()
        (requests, writer), (reader, replies) = os.pipe(), os.pipe()
        self._requests = resources.enter_context(open(writer, "wb", buffering=0))  # noqa: SIM115
        self._replies = resources.enter_context(open(reader, "rb"))  # noqa: SIM115
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            command = self._command(requests, replies)
            child = subprocess.Popen(command, cwd=cwd, pass_fds=(requests, replies), start_new_session=True, **pipes)
        finally:
            os.close(requests)
            os.close(replies)
        super().__init__(resources.enter_context(child).pid, resources)
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {getattr(child, name).fileno(): (name, decoder("replace")) for name in ("stdout", "stderr")}
        for descriptor in self._streams:
            os.set_blocking(descriptor, False)
        self.sources = [*self._streams, reader]

    @abstractmethod
    def _command(self, requests: int, replies: int) -> list[str]: ...

    @abstractmethod
    def _outcome(self, line: bytes) -> list[Event]: ...

    def read(self, source: int) -> Iterator[Event]:
        if source in self._streams:
            yield from self._output(source)
        elif line := self._replies.readline():
            for descriptor in self._streams:
                yield from self._output(descriptor)
            yield from (*self._outcome(line), DONE)
        else:
            self.sources.remove(source)

    def _output(self, descriptor: int) -> Iterator[Event]:
        name, decoder = self._streams[descriptor]
        with suppress(BlockingIOError):
            if data := os.read(descriptor, 1024 * 1024):
                yield {"type": name, "text": decoder.decode(data)}
            elif descriptor in self.sources:
                self.sources.remove(descriptor)


class JavaScript(_Piped):
    def _command(self, requests: int, replies: int) -> list[str]:
        # Given as text, it resolves modules from the context's folder.
        return ["node", "-e", Path(__file__).with_name("kernel.js").read_text(), str(requests), str(replies)]

    def submit(self, cell: Cell) -> None:
        self._requests.write(json.dumps(cell._asdict()).encode() + b"\n")

    def _outcome(self, line: bytes) -> list[Event]:
        events: list[Event] = json.loads(line)
        return events


class Bash(_Piped):
    def _command(self, requests: int, replies: int) -> list[str]:
        return ["bash", "-c", _BASH.format(requests=requests, replies=replies, cell=f"{self._folder}/cell")]

    def submit(self, cell: Cell) -> None:
        before = [f"export {name}={shlex.quote(value)}" for name, value in cell.lasting.items()]
        after = []
        for name, value in cell.passing.items():
            before += [f"_podbay_{name}=${{{name}+${{{name}@A}}}}", f"export {name}={shlex.quote(value)}"]
            after += [f'unset {name}; eval "$_podbay_{name}"; unset _podbay_{name}']
        before.append(f"_podbay_after={shlex.quote(';'.join(after))}")
        for name, text in (("cell.before", "\n".join(before)), ("cell", cell.code)):
            Path(self._folder, name).write_text(text + "\n", errors="replace")
        self._requests.write(b"\n")

    def _outcome(self, line: bytes) -> list[Event]:
        return [failure("ExitStatus", str(status))] if (status := int(line)) else []


def failure(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}
