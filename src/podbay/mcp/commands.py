"""Tools that run commands and code."""

import asyncio
from contextlib import aclosing, suppress
from typing import Annotated, Literal

import anyio
from mcp.types import ImageContent
from pydantic import Field

from podbay.client.interpreter import Execution
from podbay.client.process import AsyncProcess
from podbay.errors import FailedPrecondition, InvalidRequest, PodbayError
from podbay.mcp import images
from podbay.mcp.excerpts import Excerpt, clip, listing, paragraphs
from podbay.mcp.workspace import MAIN, Member, Name, Workspace

# Many clients give up on a call after a minute.
_WAIT = 45
_MOST_PRINTED = 16 * 1024 * 1024
_MOST_IMAGES = 4
_PROGRAMS = {"python": ["python3", "-u", "-"], "javascript": ["node", "-"], "bash": ["bash", "-s"]}
_TAG = "mcp"

Wait = Annotated[float, Field(ge=0, le=3600, description="Seconds to wait for its end. It is not killed after that.")]


class Commands:
    def __init__(self, workspace: Workspace, budget: int) -> None:
        self._workspace, self._budget = workspace, budget

    async def run_command(
        self, command: str, cwd: str | None = None, stdin: str | None = None, wait: Wait = _WAIT, sandbox: Name = MAIN
    ) -> str:
        """Run a shell command as root, and get its output and exit code. Each call has a new shell, by default in
        /root. A command that outlasts `wait` carries on, and you get its id: use wait=0 to start a server."""
        member = await self._workspace.get(sandbox)
        process = await member.box.start(command, stdin=stdin is not None, cwd=cwd, tag=_TAG)
        return await self._attend(member, process, stdin, wait)

    async def read_output(
        self,
        command_id: str,
        start: Annotated[int | None, Field(ge=0, description="The byte to read from, without waiting")] = None,
        wait: Wait = _WAIT,
        sandbox: Name = MAIN,
    ) -> str:
        """Wait for a command, and get its output since you last looked. With `start`, get a part that was left out."""
        member = await self._workspace.get(sandbox)
        process = await member.box.process(command_id)
        if start is None:
            return await self._report(member, process, Excerpt(self._budget, member.read.get(process.id, 0)), wait)
        return await self._report(member, process, Excerpt(self._budget, start, ending=False), 0)

    async def kill_command(self, command_id: str, sandbox: Name = MAIN) -> str:
        """End a command and all that it started."""
        await (await (await self._workspace.get(sandbox)).box.process(command_id)).kill()
        return "Killed."

    async def run_code(
        self,
        code: str,
        language: Literal["python", "javascript", "bash"] = "python",
        timeout: Annotated[float, Field(gt=0, le=3600, description="Seconds, after which it is interrupted")] = _WAIT,
        sandbox: Name = MAIN,
    ) -> list[str | ImageContent]:
        """Run code. In a sandbox that has the interpreter this is a notebook's cell: variables last, and you get the
        last expression's value and any plots. In any other it runs as a script, and the result says so."""
        member, printed = await self._workspace.get(sandbox), Excerpt(self._budget // 2)

        def keep(_: str, text: str) -> None:
            printed.add(text.encode(errors="replace"))
            if printed.size > _MOST_PRINTED:
                raise InvalidRequest(f"the cell was interrupted after it had printed {_MOST_PRINTED} bytes")

        if member.has_interpreter:
            try:
                done = await member.box.run_code(code, language=language, timeout=timeout, on_output=keep)
            except FailedPrecondition:
                member.has_interpreter = False
            else:
                return await self._describe(member, done, printed)
        process = await member.box.start(_PROGRAMS[language], timeout=timeout, tag=_TAG)
        said = await self._attend(member, process, code, None)
        return [paragraphs(said, "[This ran as a script: print what you want to see. No variables are kept.]")]

    async def _describe(self, member: Member, done: Execution, printed: Excerpt) -> list[str | ImageContent]:
        shown = [(each.data, images.among(each.data)) for each in done.results]
        texts = [str(forms.get("text/plain", "")) for forms, image in shown if not image]
        pictures = [image for _, image in shown if image]
        if error := done.error:
            texts.append(error.traceback or f"{error.name}: {error.value}")
        text = paragraphs(
            printed.text(),
            clip(paragraphs(*texts), self._budget // 2),
            f"[{len(pictures) - _MOST_IMAGES} more images left out]" * (len(pictures) > _MOST_IMAGES),
            await _refusals(member) if error else "",
        )
        return [text or "[no text output]", *pictures[:_MOST_IMAGES]]

    async def _attend(self, member: Member, process: AsyncProcess, stdin: str | None, wait: float | None) -> str:
        feeding = asyncio.create_task(_feed(process, stdin))
        member.feeding.add(feeding)
        feeding.add_done_callback(member.feeding.discard)
        try:
            return await self._report(member, process, Excerpt(self._budget), wait)
        except asyncio.CancelledError:
            # The agent has not learnt its id, so nothing else would ever end it.
            with anyio.move_on_after(5, shield=True), suppress(PodbayError):
                await process.kill()
            raise

    async def _report(self, member: Member, process: AsyncProcess, excerpt: Excerpt, wait: float | None) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait or None), aclosing(process.chunks(follow=wait != 0)) as chunks:
                async for _, data in chunks:
                    excerpt.add(data)
        member.read[process.id] = max(excerpt.size, member.read.get(process.id, 0))
        text = excerpt.text(lambda start: f"; read_output has them, with command_id={process.id} and start={start}")
        try:
            result = process.result()
        except PodbayError:
            return paragraphs(text, f"[still running; read_output and kill_command take command_id={process.id}]")
        ending = f"[exit code {result.exit_code}{f'; {result.problem}' if result.problem else ''}]"
        return paragraphs(text, ending, await _refusals(member) if result.exit_code else "")


async def _feed(process: AsyncProcess, stdin: str | None) -> None:
    """Beside the wait and not before it, since a command may be slow to read. A failure shows in the command's end."""
    if stdin is not None:
        with suppress(PodbayError):
            await process.feed(stdin)


async def _refusals(member: Member) -> str:
    """To a program a blocked host looks like a broken network, which a model would go on trying to mend."""
    new = [each for each in await member.box.audit(allowed=False) if each.time > member.refusals_until]
    member.refusals_until = max((each.time for each in new), default=member.refusals_until)
    lines = [*dict.fromkeys(f"- {each.target}: {each.detail or each.reason}" for each in new)]
    heading = "[The gateway refused these. Only the operator can change its rules.]"
    return paragraphs(heading, listing(lines, 1000)) if lines else ""
