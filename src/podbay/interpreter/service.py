"""Answers the host. A connection carries one request, as a line of JSON, and then its events. Closing it interrupts."""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

import zmq

from .languages import DONE, Bash, Cell, Event, JavaScript, Kernel, Python, failure
from .nursery import Nursery

HOME = "/home/user"
_LANGUAGES: dict[str, Callable[[str, str, Nursery], Kernel]] = {
    "python": Python,
    "javascript": JavaScript,
    "bash": Bash,
}
_INTERRUPT_SECONDS = 10
_WARM_UP = (
    "import matplotlib.pyplot as plt, pandas\nplt.plot([1, 2], label='a')\nplt.legend()\npandas.DataFrame({'a': [1]})",
    "!true",
    "1 / 0",
    *["print(1); 1"] * 5,
    "%reset -f",
)


class Refusal(Exception):
    """Its arguments are a reason and a message."""


class Context:
    """Its kernel starts at the first cell, and again after it has died."""

    def __init__(self, name: str, language: str, cwd: str, root: str, nursery: Nursery) -> None:
        self.fields = {"id": name, "language": language, "cwd": cwd}
        self.turn = threading.Lock()
        self.removed = False
        self._root, self._nursery = root, nursery
        self._kernel: Kernel | None = None
        self._folder, self._count = "", 0
        self._env: dict[str, str] = {}

    def start(self) -> Kernel:
        if self._kernel and select.select([self._kernel.exited], [], [], 0)[0]:
            self.stop()
        if not self._kernel:
            os.makedirs(self.fields["cwd"], exist_ok=True)
            self._folder, self._count, self._env = tempfile.mkdtemp(dir=self._root), 0, {}
            self._kernel = _LANGUAGES[self.fields["language"]](self._folder, self.fields["cwd"], self._nursery)
        return self._kernel

    def kill(self) -> None:
        """Ends the cell that has the turn."""
        if kernel := self._kernel:
            kernel.signal(signal.SIGKILL)

    def stop(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            kernel.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def run(self, request: Event, client: int | None) -> Iterator[Event]:
        """With no client, it is the template's warm-up, and does not count."""
        kernel = self.start()
        changed = dict(request["env"].items() - self._env.items())
        self._env, self._count = request["env"], self._count + (client is not None)
        kernel.submit(Cell(request["code"], changed, request["cell_env"], self._count == 1, client is None))
        yield {"type": "started", "count": self._count}
        give_up: float | None = None
        while give_up is None or time.monotonic() < give_up:
            watched = [*kernel.sources, kernel.exited, *([] if give_up or client is None else [client])]
            ready = dict(zmq.zmq_poll([(each, zmq.POLLIN) for each in watched], 1000 if give_up else -1))
            for source in [each for each in kernel.sources if each in ready]:
                for event in kernel.read(source):
                    if event is DONE:
                        return
                    yield event
            if client in ready:
                kernel.signal(signal.SIGINT)
                give_up = time.monotonic() + _INTERRUPT_SECONDS
            elif ready.keys() == {kernel.exited}:
                break
        self.stop()
        yield failure("KernelDied", "the kernel has ended, and the next cell gets a new one")


class Service:
    def __init__(self, folder: str, nursery: Nursery) -> None:
        self._folder, self._nursery = folder, nursery
        self._contexts: dict[str, Context] = {}
        for language in _LANGUAGES:
            self._add(language, language, HOME)

    def warm_up(self) -> None:
        for code in _WARM_UP:
            for event in self._contexts["python"].run({"code": code, "env": {}, "cell_env": {}}, None):
                if event["type"] == "error" and event["name"] != "ZeroDivisionError":
                    raise RuntimeError(event)

    def serve(self, listener: socket.socket) -> NoReturn:
        while True:
            threading.Thread(target=self._answer, args=(listener.accept()[0],)).start()

    def _answer(self, client: socket.socket) -> None:
        def send(event: Event) -> None:
            # A cell has to be seen to its end, even when nobody is listening.
            with suppress(OSError):
                client.sendall(json.dumps(event).encode() + b"\n")

        with client, client.makefile("rb") as reader:
            try:
                if line := reader.readline():
                    for event in self._perform(json.loads(line), client.fileno()):
                        send(event)
                    send(DONE)
            except Refusal as refusal:
                send({"type": "refused", "reason": refusal.args[0], "message": refusal.args[1]})
            except OSError as error:
                send({"type": "refused", "reason": "invalid", "message": str(error)})

    def _perform(self, request: Event, client: int) -> Iterator[Event]:
        if request["op"] == "list":
            yield from ({"type": "context", **each.fields} for each in list(self._contexts.values()))
        elif request["op"] == "create":
            cwd = os.path.join(HOME, request["cwd"] or "").rstrip("/") or "/"
            os.makedirs(cwd, exist_ok=True)
            context = self._add(os.urandom(16).hex(), request["language"], cwd)
            yield {"type": "context", **context.fields}
        elif request["op"] == "run":
            with (context := self._find(request["context"])).turn:
                if context.removed:
                    raise Refusal("not_found", "the context has been removed")
                if not select.select([client], [], [], 0)[0]:
                    yield from context.run(request, client)
        else:
            self._end(self._find(request["context"]), remove=request["op"] == "remove")

    def _end(self, context: Context, remove: bool) -> None:
        # A language always has its own context, so removing that only restarts it.
        if remove and context.fields["id"] not in _LANGUAGES:
            context.removed = True
            self._contexts.pop(context.fields["id"], None)
        context.kill()
        while not context.turn.acquire(timeout=0.2):
            context.kill()
        try:
            context.stop()
        finally:
            context.turn.release()

    def _add(self, name: str, language: str, cwd: str) -> Context:
        context = self._contexts[name] = Context(name, language, cwd, self._folder, self._nursery)
        return context

    def _find(self, name: str) -> Context:
        if name not in self._contexts:
            raise Refusal("not_found", f"there is no context {name!r}")
        return self._contexts[name]
