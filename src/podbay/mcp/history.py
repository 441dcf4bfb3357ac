"""Tools for snapshots, rollback and forks."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from podbay.client.sandbox import AsyncSandbox
from podbay.client.secrets import AsyncSecret
from podbay.errors import Forbidden, NotFound
from podbay.mcp.excerpts import listing
from podbay.mcp.workspace import MAIN, Name, Workspace


class History:
    def __init__(self, workspace: Workspace, budget: int) -> None:
        self._workspace, self._budget = workspace, budget

    async def snapshot(self, sandbox: Name = MAIN) -> str:
        """Save a sandbox's files, memory and processes, and get the snapshot's id. Take one before a risky step."""
        # It gets no name: a named one would outlive the agent, as a template for others.
        return (await (await self._workspace.get(sandbox)).box.snapshot()).id

    async def list_snapshots(self, sandbox: Name = MAIN) -> str:
        """List a sandbox's snapshots, newest first. Some are taken automatically."""
        found = await (await self._workspace.get(sandbox)).box.snapshots()
        return listing([f"{each.id} {each.created_at[:19]}Z {each.kind}" for each in found], self._budget) or "[none]"

    async def rollback(self, snapshot: str, sandbox: Name = MAIN) -> str:
        """Take a sandbox's files, memory and processes back to one of its snapshots."""
        box = (await self._workspace.get(sandbox)).box
        undo = await box.rollback(await _own(box, snapshot))
        return f"Rolled back. To undo that, roll back to {undo.id}"

    async def list_changes(self, snapshot: str, sandbox: Name = MAIN) -> str:
        """List the files that were added, modified or removed since one of the sandbox's snapshots."""
        box = (await self._workspace.get(sandbox)).box
        changes = await box.diff(await _own(box, snapshot))
        lines = [f"{each.change} {each.path}{'/' * each.is_folder}" for each in changes]
        return listing(lines, self._budget) or "[none]"

    async def fork(
        self, count: Annotated[int, Field(ge=1)] = 1, snapshot: str | None = None, sandbox: Name = MAIN
    ) -> str:
        """Make live copies of a sandbox, as it is or as it was at a snapshot, to try several things at once. You get
        their names, which any tool takes as `sandbox`."""
        source = snapshot and await _own((await self._workspace.get(sandbox)).box, snapshot)
        return "\n".join(await self._workspace.fork(sandbox, count, source or None))

    async def list_sandboxes(self) -> str:
        """List your sandboxes, each with what it may reach on the network and the secrets that it can use."""
        await self._workspace.get(MAIN)
        uses: dict[str, str] = {}
        with suppress(Forbidden):  # a key may have no right to list them
            uses = {each.name: f"${each.env} for {' and '.join(each.hosts)}" for each in await AsyncSecret.list()}
        lines = []
        for name, member in [*self._workspace.members.items()]:
            try:
                info = await member.box.info()
            except NotFound:
                lines.append(f"{name}: the operator has deleted it; delete_sandbox frees its place")
                continue
            rules = info.network
            reach = ["the public internet"] * (rules["network"] == "public") + rules["allow"]
            lines.append(f"{name} ({info.id}): {info.state}, template {info.template}")
            lines.append(
                f"  network: {'; '.join(reach) or ('only the hosts of its secrets' if rules['secrets'] else 'none')}"
            )
            lines += [f"  denied: {rule}" for rule in rules["deny"]]
            lines += [f"  volume, shared with forks and never rolled back: {m['path']}" for m in info.volume_mounts]
            lines += [f"  secret: {uses.get(secret, secret)}" for secret in rules["secrets"]]
        return listing(lines, self._budget)

    async def delete_sandbox(self, sandbox: Name) -> str:
        """Delete a sandbox and its snapshots, for good. If it is main, your next call starts a fresh one."""
        await self._workspace.delete(sandbox)
        return "Deleted."


async def _own(box: AsyncSandbox, snapshot: str) -> str:
    """The server would also take a name or the start of an id, and its refusal tells of other sandboxes' snapshots."""
    if (wanted := snapshot.strip()) not in {each.id for each in await box.snapshots()}:
        raise NotFound(f"this sandbox has no snapshot {wanted[:64]!r}; list_snapshots shows those that it has")
    return wanted
