"""The table of tools, served on standard input and output."""

from __future__ import annotations

import asyncio
import inspect
import os
import signal
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from podbay.errors import PodbayError
from podbay.mcp.commands import Commands
from podbay.mcp.excerpts import clip
from podbay.mcp.files import Files
from podbay.mcp.history import History
from podbay.mcp.workspace import Workspace

_INSTRUCTIONS = (
    "These tools work in a Linux virtual machine of your own, named main, in which you are root. They cannot reach the "
    "user's computer. Take a snapshot before a risky step, and fork to try several approaches at once. The operator "
    "decides what the network reaches, and you cannot change that; list_sandboxes shows it. A secret's variable holds "
    "a placeholder: send it in a request's header as you would the real value, which is put in outside the machine."
)
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
_CHANGES = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)
_RUNS = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
_LONGEST_ERROR = 1000


class Server(MCPServer[None]):
    def __init__(self, workspace: Workspace, budget: int) -> None:
        super().__init__("podbay", instructions=_INSTRUCTIONS, version=version("podbay"), log_level="WARNING")
        commands, files, history = Commands(workspace, budget), Files(workspace, budget), History(workspace, budget)
        tools: dict[Callable[..., Any], ToolAnnotations] = {
            commands.run_command: _RUNS,
            commands.read_output: _READS,
            commands.kill_command: _CHANGES,
            commands.run_code: _RUNS,
            files.read_file: _READS,
            files.write_file: _CHANGES,
            files.edit_file: _CHANGES,
            files.list_files: _READS,
            history.snapshot: _ADDS,
            history.list_snapshots: _READS,
            history.list_changes: _READS,
            history.rollback: _CHANGES,
            history.fork: _ADDS,
            history.list_sandboxes: _READS,
            history.delete_sandbox: _CHANGES,
        }
        self._parameters = {tool.__name__: inspect.signature(tool).parameters for tool in tools}
        for tool, hints in tools.items():
            description = " ".join((tool.__doc__ or "").split())
            # A structured copy of each result would double its cost.
            self.add_tool(tool, description=description, annotations=hints, structured_output=False)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        # Were it ignored, a misspelt `sandbox` would send to main what was meant for a fork.
        if (known := self._parameters.get(name)) is not None and (unknown := arguments.keys() - known.keys()):
            raise ToolError(f"{name} takes no {min(unknown)[:64]!r}; it takes {', '.join(known) or 'nothing'}")
        try:
            return await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:
            if isinstance(error.__cause__, PodbayError | OSError):
                raise ToolError(clip(str(error.__cause__), _LONGEST_ERROR)) from None
            raise


async def serve(workspace: Workspace, budget: int) -> None:
    """Until the client closes the input, or sends a signal."""
    loop = asyncio.get_running_loop()
    signalled: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(signalled.put_nowait, number))
    serving = asyncio.create_task(Server(workspace, budget).run_stdio_async())
    interrupted = asyncio.create_task(signalled.get())
    await asyncio.wait([serving, interrupted], return_when=asyncio.FIRST_COMPLETED)
    try:
        await workspace.close()
    finally:
        if not serving.done():
            # A thread is reading the input. It cannot be cancelled, and an orderly exit would wait for it.
            os._exit(128 + interrupted.result())
    await serving
