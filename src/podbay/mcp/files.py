"""Tools that read and change files."""

import asyncio
from typing import Annotated

from mcp.types import ImageContent
from pydantic import Field

from podbay.client.sandbox import AsyncSandbox
from podbay.errors import InvalidRequest
from podbay.mcp import images, text
from podbay.mcp.excerpts import listing
from podbay.mcp.workspace import MAIN, Name, Workspace

_LARGEST = 16 * 1024 * 1024


async def _read(box: AsyncSandbox, path: str) -> bytes:
    if len(data := await box.files.read_bytes(path, length=_LARGEST + 1)) > _LARGEST:
        raise InvalidRequest(f"{path} is over {_LARGEST >> 20} MiB; use run_command, with grep, sed or tail")
    return data


class Files:
    def __init__(self, workspace: Workspace, budget: int) -> None:
        self._workspace, self._budget = workspace, budget
        # Models make several calls at once, and of two edits that overlap in time one would be lost.
        self._writing = asyncio.Lock()

    async def read_file(
        self,
        path: str,
        line: Annotated[int, Field(ge=1, description="The first line to show")] = 1,
        count: Annotated[int | None, Field(ge=1, description="How many lines; by default as many as fit")] = None,
        sandbox: Name = MAIN,
    ) -> str | ImageContent:
        """Read a text file, with a number and a tab before each line, or look at a PNG or JPEG image."""
        data = await _read((await self._workspace.get(sandbox)).box, path)
        if image := images.of(data):
            return image
        if b"\0" in data[:8192]:
            raise InvalidRequest(f"{path} is not text, nor a PNG or JPEG of up to {images.MAX_BYTES >> 20} MiB")
        return text.page(data, line, count, self._budget)

    async def write_file(self, path: str, content: str, sandbox: Name = MAIN) -> str:
        """Create or replace a file, and any folders above it."""
        async with self._writing:
            await (await self._workspace.get(sandbox)).box.files.write(path, content)
        return f"Wrote {len(content.encode())} bytes."

    async def edit_file(
        self, path: str, old_text: str, new_text: str, replace_all: bool = False, sandbox: Name = MAIN
    ) -> str:
        """Replace exact text in a file. It has to be there just once, unless you set replace_all."""
        async with self._writing:
            box = (await self._workspace.get(sandbox)).box
            data, places = text.replace(await _read(box, path), old_text, new_text, everywhere=replace_all)
            await box.files.write(path, data)
        return f"Replaced it in {places} place{'s' * (places > 1)}."

    async def list_files(
        self, path: str = "~", depth: Annotated[int, Field(ge=1, le=10)] = 1, sandbox: Name = MAIN
    ) -> str:
        """List a folder, with each file's size in bytes."""
        lines = []
        entries = await (await self._workspace.get(sandbox)).box.files.list(path, depth=depth)
        for entry in sorted(entries, key=lambda entry: entry.path):
            suffix = {"directory": "/", "symlink": f" -> {entry.symlink_target}"}
            lines.append(entry.path + suffix.get(entry.file_type, f" {entry.size_bytes}"))
        return listing(lines, self._budget) or "[empty]"
