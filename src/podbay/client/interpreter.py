"""A sandbox's code interpreter."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from podbay.client.api import Api, present, segment
from podbay.client.models import build


class CodeContext(NamedTuple):
    id: str
    language: str
    cwd: str


class Display(NamedTuple):
    data: dict[str, Any]
    """Its forms, by media type. Images are in base64."""
    main: bool
    """Whether it is the value of the cell's last expression."""


class CodeError(NamedTuple):
    name: str
    value: str
    traceback: str


class Execution(NamedTuple):
    stdout: str
    stderr: str
    results: list[Display]
    error: CodeError | None

    @property
    def text(self) -> str | None:
        """The value of the cell's last expression, as its language prints it."""
        return next((each.data.get("text/plain") for each in self.results if each.main), None)


class AsyncInterpreter:
    """Each language has a context of its own name, and `create_context` makes more."""

    def __init__(self, api: Api, sandbox_path: str) -> None:
        self._api, self._path = api, sandbox_path

    async def run(
        self,
        code: str,
        *,
        language: str | None = None,
        context: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        on_output: Callable[[str, str], object] | None = None,
    ) -> Execution:
        """Run a cell. What it raises, or a timeout, is its `error`. `on_output` gets `stdout` or `stderr`, and text."""
        body = present(code=code, language=language, context=context, env=env and dict(env), timeout=timeout)
        printed: dict[str, list[str]] = {"stdout": [], "stderr": []}
        results, error = [], None
        with closing(await self._api.events("POST", f"{self._path}/code", body)) as events:
            while (kind := (event := await events.expect())["type"]) != "done":
                if kind in printed:
                    printed[kind].append(event["text"])
                    if on_output:
                        on_output(kind, event["text"])
                elif kind == "result":
                    results.append(build(Display, event))
                elif kind == "raised":
                    error = build(CodeError, event)
            await events.next()  # read to the end, so that the connection can be used again
        return Execution("".join(printed["stdout"]), "".join(printed["stderr"]), results, error)

    async def contexts(self) -> builtins.list[CodeContext]:
        return [
            build(CodeContext, each) for each in (await self._api.call("GET", f"{self._path}/contexts"))["contexts"]
        ]

    async def create_context(self, language: str = "python", *, cwd: str | None = None) -> CodeContext:
        body = present(language=language, cwd=cwd)
        return build(CodeContext, await self._api.call("POST", f"{self._path}/contexts", body))

    async def restart_context(self, context: str) -> None:
        """End what it is running, and forget its variables."""
        await self._api.call("POST", f"{self._path}/contexts/{segment(context)}:restart")

    async def remove_context(self, context: str) -> None:
        await self._api.call("DELETE", f"{self._path}/contexts/{segment(context)}")
