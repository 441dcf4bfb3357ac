"""The blocking SDK. Each method is its asynchronous twin, with the same signature, run on the blocking transport."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from podbay.client.api import Resource
from podbay.client.files import AsyncFiles, AsyncWatch
from podbay.client.interpreter import AsyncInterpreter
from podbay.client.models import Change, Output
from podbay.client.ports import AsyncPorts
from podbay.client.process import AsyncProcess
from podbay.client.sandbox import AsyncSandbox
from podbay.client.secrets import AsyncSecret
from podbay.client.templates import AsyncTemplate
from podbay.client.transport import BLOCKING, Transport
from podbay.client.volumes import AsyncVolume, AsyncVolumeFiles

P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R")
W = TypeVar("W")


def finish(awaitable: Awaitable[R]) -> R:
    """Run a coroutine that never suspends."""
    try:
        awaitable.__await__().send(None)
    except StopIteration as done:
        result: R = done.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


def _iterate(source: AsyncGenerator[R]) -> Generator[R]:
    try:
        while True:
            yield finish(anext(source))
    except StopAsyncIteration:
        return
    finally:
        finish(source.aclose())


class _Twin(Generic[A]):
    def __init__(self, core: A) -> None:
        self._core = core

    def __repr__(self) -> str:
        return repr(self._core)


def _static(function: Callable[P, Awaitable[R]], convert: Callable[[R], W]) -> Callable[P, W]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> W:
        return convert(finish(function(*args, **kwargs)))

    return call


def _giving(
    method: Callable[Concatenate[A, P], Awaitable[R]], convert: Callable[[R], W]
) -> Callable[Concatenate[Any, P], W]:
    @wraps(method)
    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return convert(finish(method(self._core, *args, **kwargs)))

    return call


def _same(value: R) -> R:
    return value


def _plain(method: Callable[Concatenate[A, P], Awaitable[R]]) -> Callable[Concatenate[Any, P], R]:
    return _giving(method, _same)


def _yielding(method: Callable[Concatenate[A, P], AsyncGenerator[R]]) -> Callable[Concatenate[Any, P], Generator[R]]:
    @wraps(method)
    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> Generator[R]:
        return _iterate(method(self._core, *args, **kwargs))

    return call


class Process(_Twin[AsyncProcess]):
    __doc__ = AsyncProcess.__doc__

    def __init__(self, core: AsyncProcess) -> None:
        super().__init__(core)
        self.id, self.pid, self.result = core.id, core.pid, core.result

    info = _plain(AsyncProcess.info)
    write = _plain(AsyncProcess.write)
    close_stdin = _plain(AsyncProcess.close_stdin)
    feed = _plain(AsyncProcess.feed)
    resize = _plain(AsyncProcess.resize)
    signal = _plain(AsyncProcess.signal)
    kill = _plain(AsyncProcess.kill)
    wait = _plain(AsyncProcess.wait)
    chunks = _yielding(AsyncProcess.chunks)

    def __iter__(self) -> Generator[Output]:
        return _iterate(self._core.__aiter__())


class Watch(_Twin[AsyncWatch]):
    __doc__ = AsyncWatch.__doc__

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        try:
            return finish(anext(self._core))
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Files(_Twin[AsyncFiles]):
    write = _plain(AsyncFiles.write)
    stream = _yielding(AsyncFiles.stream)
    read_bytes = _plain(AsyncFiles.read_bytes)
    read_text = _plain(AsyncFiles.read_text)
    stat = _plain(AsyncFiles.stat)
    exists = _plain(AsyncFiles.exists)
    list = _plain(AsyncFiles.list)
    mkdir = _plain(AsyncFiles.mkdir)
    move = _plain(AsyncFiles.move)
    remove = _plain(AsyncFiles.remove)
    watch = _giving(AsyncFiles.watch, Watch)
    upload = _plain(AsyncFiles.upload)
    download = _plain(AsyncFiles.download)


class VolumeFiles(Files):
    __doc__ = AsyncVolumeFiles.__doc__

    list = _plain(AsyncVolumeFiles.list)
    watch = _plain(AsyncVolumeFiles.watch)
    upload = _plain(AsyncVolumeFiles.upload)


class Ports(_Twin[AsyncPorts]):
    get = _plain(AsyncPorts.get)
    publish = _plain(AsyncPorts.publish)
    unpublish = _plain(AsyncPorts.unpublish)


class Interpreter(_Twin[AsyncInterpreter]):
    __doc__ = AsyncInterpreter.__doc__

    run = _plain(AsyncInterpreter.run)
    contexts = _plain(AsyncInterpreter.contexts)
    create_context = _plain(AsyncInterpreter.create_context)
    restart_context = _plain(AsyncInterpreter.restart_context)
    remove_context = _plain(AsyncInterpreter.remove_context)


class _Blocking(Resource):
    @staticmethod
    def _transport() -> Transport:
        return BLOCKING


class _Sandboxes(_Blocking, AsyncSandbox):
    pass


class _Secrets(_Blocking, AsyncSecret):
    pass


class Secret:
    __doc__ = AsyncSecret.__doc__

    set = staticmethod(_static(_Secrets.set, _same))
    list = staticmethod(_static(_Secrets.list, _same))
    delete = staticmethod(_static(_Secrets.delete, _same))


class _Volumes(_Blocking, AsyncVolume):
    pass


def _volume(core: AsyncVolume) -> Volume:
    return Volume(core)


class Volume(_Twin[AsyncVolume]):
    __doc__ = AsyncVolume.__doc__

    def __init__(self, core: AsyncVolume) -> None:
        super().__init__(core)
        self.id, self.name, self.files = core.id, core.name, VolumeFiles(core.files)

    create = staticmethod(_static(_Volumes.create, _volume))
    connect = staticmethod(_static(_Volumes.connect, _volume))
    list = staticmethod(_static(_Volumes.list, _same))
    info = _plain(AsyncVolume.info)
    resize = _plain(AsyncVolume.resize)
    delete = _plain(AsyncVolume.delete)


class _Templates(_Blocking, AsyncTemplate):
    pass


class Template:
    __doc__ = AsyncTemplate.__doc__

    build = staticmethod(_static(_Templates.build, _same))
    get = staticmethod(_static(_Templates.get, _same))
    list = staticmethod(_static(_Templates.list, _same))
    tag = staticmethod(_static(_Templates.tag, _same))
    delete = staticmethod(_static(_Templates.delete, _same))
    builds = staticmethod(_static(_Templates.builds, _same))


def _sandbox(core: AsyncSandbox) -> Sandbox:
    return Sandbox(core)


def _sandboxes(cores: list[AsyncSandbox]) -> list[Sandbox]:
    return [Sandbox(core) for core in cores]


class Sandbox(_Twin[AsyncSandbox]):
    """Leaving a `with` block deletes it. Otherwise it lives until `delete`."""

    def __init__(self, core: AsyncSandbox) -> None:
        super().__init__(core)
        self.id, self.name, self.runtime, self.from_pool = core.id, core.name, core.runtime, core.from_pool
        self.files, self.ports, self.interpreter = Files(core.files), Ports(core.ports), Interpreter(core.interpreter)
        self.run_code = self.interpreter.run

    create = staticmethod(_static(_Sandboxes.create, _sandbox))
    connect = staticmethod(_static(_Sandboxes.connect, _sandbox))
    list = staticmethod(_static(_Sandboxes.list, _same))
    info = _plain(AsyncSandbox.info)
    delete = _plain(AsyncSandbox.delete)
    run = _plain(AsyncSandbox.run)
    start = _giving(AsyncSandbox.start, Process)
    process = _giving(AsyncSandbox.process, Process)
    processes = _plain(AsyncSandbox.processes)
    set_deadline = _plain(AsyncSandbox.set_deadline)
    metrics = _plain(AsyncSandbox.metrics)
    pause = _plain(AsyncSandbox.pause)
    suspend = _plain(AsyncSandbox.suspend)
    stop = _plain(AsyncSandbox.stop)
    wake = _plain(AsyncSandbox.wake)
    snapshot = _plain(AsyncSandbox.snapshot)
    snapshots = _plain(AsyncSandbox.snapshots)
    delete_snapshot = _plain(AsyncSandbox.delete_snapshot)
    rollback = _plain(AsyncSandbox.rollback)
    diff = _plain(AsyncSandbox.diff)
    export = _plain(AsyncSandbox.export)
    fork = _giving(AsyncSandbox.fork, _sandboxes)
    load = staticmethod(_static(_Sandboxes.load, _sandbox))
    set_network = _plain(AsyncSandbox.set_network)
    change_network = _plain(AsyncSandbox.change_network)
    audit = _plain(AsyncSandbox.audit)
    follow_audit = _yielding(AsyncSandbox.follow_audit)
    suggest_policy = _plain(AsyncSandbox.suggest_policy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()
