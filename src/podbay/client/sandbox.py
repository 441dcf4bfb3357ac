"""A sandbox."""

from __future__ import annotations

import builtins
import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Literal, Self, TypedDict, Unpack

from podbay.client import transfer
from podbay.client.api import Api, Events, Json, Resource, listed, present, segment
from podbay.client.files import AsyncFiles, LocalPath
from podbay.client.interpreter import AsyncInterpreter
from podbay.client.models import Decision, Difference, Output, ProcessInfo, Result, Sample, SandboxInfo, Snapshot, build
from podbay.client.opening import opening
from podbay.client.ports import AsyncPorts
from podbay.client.process import AsyncProcess
from podbay.client.volumes import VolumeMounts, mounts
from podbay.errors import FailedPrecondition, NotFound, PodbayError

if TYPE_CHECKING:
    from datetime import datetime

Metadata = Mapping[str, str | int | bool]
Headers = Mapping[str, Mapping[str, str]]
"""For a host or a wildcard, the headers that the gateway sets on HTTPS requests."""


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    timeout: float | str | None
    """Seconds, or a duration such as `10m`. When it passes, the command and all its descendants are killed."""
    pty: tuple[int, int] | bool | None
    """A terminal's columns and rows; True is 80 by 24."""
    tag: str | None


class AsyncSandbox(Resource):
    """Leaving an `async with` block deletes it. Otherwise it lives until `delete`."""

    def __init__(self, api: Api, fields: Json) -> None:
        self.id: str = fields["id"]
        self.name: str | None = fields["name"]
        self.runtime: str = fields["runtime"]
        self.from_pool = False
        self._api, self._path = api, f"/v1/sandboxes/{self.id}"
        self._hold: Events | None = None
        self.files = AsyncFiles(api, self._path)
        self.ports, self.interpreter = AsyncPorts(api, self._path), AsyncInterpreter(api, self._path)
        self.run_code = self.interpreter.run

    @classmethod
    @opening
    async def create(
        cls,
        template: str | Snapshot = "base",
        *,
        name: str | None = None,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        env: Mapping[str, str] | None = None,
        metadata: Metadata | None = None,
        ephemeral: bool = False,
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
        network: str | None = None,
        secrets: Sequence[str] = (),
        volumes: VolumeMounts | None = None,
        headers: Headers | None = None,
        snapshots: Literal["rolling", "command", "off"] | None = None,
        idle_timeout: float | str | None = None,
        idle_action: Literal["suspend", "delete", "none"] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> AsyncSandbox:
        """Start a sandbox. An `ephemeral` one is also deleted when this program ends or is killed."""
        api, template = Api(cls._transport(), url, token), _reference(template)
        resources = present(vcpu=cpus, memory_mib=memory_mib, disk_mib=disk_mib)
        order = present(template=template, name=name, resources=resources or None, ephemeral=ephemeral or None)
        order |= present(env=env and dict(env), metadata=metadata and dict(metadata))
        order |= present(snapshots=snapshots, idle_timeout=idle_timeout, idle_action=idle_action)
        order |= network_rules(allow, deny, network, secrets, headers)
        order |= present(volume_mounts=mounts(volumes) if volumes else None)
        try:
            accepted = await api.call("POST", "/v1/sandboxes", order | {"prepare": False})
        except FailedPrecondition as error:
            if error.details.get("reason") != "template_not_ready":
                raise
            from podbay.client.progress import prepare

            await prepare(api, template, resources)
            accepted = await api.call("POST", "/v1/sandboxes", order)
        sandbox = AsyncSandbox(api, accepted["sandbox"])
        sandbox.from_pool = accepted["from_pool"]
        if ephemeral:
            sandbox._hold = await api.events("GET", f"{sandbox._path}/hold")
        return sandbox

    @classmethod
    @opening
    async def connect(cls, sandbox: str, *, url: str | None = None, token: str | None = None) -> AsyncSandbox:
        """Find a sandbox by its id, the start of its id, or its name."""
        api = Api(cls._transport(), url, token)
        if sandbox.startswith("sbx_") and sandbox[4:].isalnum():
            return AsyncSandbox(api, await api.call("GET", f"/v1/sandboxes/{segment(sandbox)}"))
        for fields in await api.pages("/v1/sandboxes", name=sandbox):
            return AsyncSandbox(api, fields)
        raise NotFound(f"there is no sandbox {sandbox!r}")

    @classmethod
    async def list(
        cls,
        *,
        metadata: Metadata | None = None,
        state: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> builtins.list[SandboxInfo]:
        """The sandboxes that have all of `metadata`, newest first."""
        pairs = [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in (metadata or {}).items()
        ]
        found = await Api(cls._transport(), url, token).pages("/v1/sandboxes", metadata=pairs, state=state)
        return [build(SandboxInfo, fields) for fields in found]

    async def info(self) -> SandboxInfo:
        return build(SandboxInfo, await self._api.call("GET", self._path))

    async def delete(self) -> None:
        """Delete it, if that has not been done already."""
        try:
            with suppress(NotFound):
                await self._api.call("DELETE", self._path)
        finally:
            if self._hold:
                self._hold.close()

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | None = None,
        check: bool = False,
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Run a command to its end. A string goes to a shell, and a list is argv. Interrupting this kills it."""
        events = await self._api.events(
            "POST", f"{self._path}/commands", _request(command, stdin is not None, **options)
        )
        process = AsyncProcess(self._api, self._path, (await events.expect())["command"], events)
        try:
            if stdin is not None:
                await process.feed(stdin)
            return await process.wait(check=check, on_output=on_output)
        except BaseException as error:
            events.close()
            if not isinstance(error, PodbayError | GeneratorExit):
                with suppress(PodbayError):
                    await process.kill()
            raise

    async def start(
        self, command: str | Sequence[str], *, stdin: bool = True, **options: Unpack[CommandOptions]
    ) -> AsyncProcess:
        """Start a command in the background. Its input stays open for `write`, unless `stdin` is false."""
        fields = await self._api.call("POST", f"{self._path}/commands", _request(command, stdin, **options))
        return AsyncProcess(self._api, self._path, fields)

    async def process(self, process_id: str) -> AsyncProcess:
        """A command that was started earlier, by anyone, whether or not it has ended."""
        fields = await self._api.call("GET", f"{self._path}/processes/{segment(process_id)}")
        return AsyncProcess(self._api, self._path, fields)

    async def processes(self, *, ended: bool = False) -> builtins.list[ProcessInfo]:
        """The commands that are running, oldest first; with `ended`, the others too."""
        return [build(ProcessInfo, fields) for fields in await self._api.pages(f"{self._path}/processes", all=ended)]

    async def set_network(
        self,
        *,
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
        network: str | None = None,
        secrets: Sequence[str] = (),
        headers: Headers | None = None,
    ) -> None:
        """Replace its rules, secrets and headers. When this returns they are enforced, on open connections too."""
        await self._api.call("PUT", f"{self._path}/network", network_rules(allow, deny, network, secrets, headers))

    async def change_network(self, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        """Add and remove allow rules, and keep all the rest."""
        await self._api.call("PATCH", f"{self._path}/network", {"add": listed(add), "remove": listed(remove)})

    async def audit(self, *, allowed: bool | None = None) -> builtins.list[Decision]:
        """The gateway's decisions, oldest first."""
        return [build(Decision, fields) for fields in await self._api.pages(f"{self._path}/audit", allowed=allowed)]

    async def follow_audit(self) -> AsyncGenerator[Decision]:
        """The decisions so far, and then each as it is made, until the sandbox is deleted."""
        with closing(await self._api.events("GET", f"{self._path}/audit/events")) as events:
            while event := await events.next():
                yield build(Decision, event.fields)

    async def suggest_policy(self, *, refused: bool = True, save: str | None = None) -> builtins.list[str]:
        """The smallest allowlist that would have served. With `save`, it can later be allowed as `@name`."""
        found = await self._api.call("GET", f"{self._path}/audit:suggest", query={"refused": refused})
        if save is not None:
            await self._api.call("PUT", f"/v1/rule-sets/{segment(save)}", {"rules": found["allow"]})
        return [*found["allow"]]

    async def set_deadline(
        self,
        after: float | str | None,
        *,
        action: Literal["delete", "suspend", "stop"] = "delete",
        renewal: float | str | None = None,
        retention: float | str | None = None,
    ) -> str | None:
        """Act on it after a time, however busy it is, and return that moment. None removes the deadline.

        Once asleep, it is woken by traffic to a port only if that buys it a `renewal`, and deleted after `retention`.
        """
        body = {"after": after, "action": action, "renewal": renewal, "retention": retention}
        deadline = (await self._api.call("PUT", f"{self._path}/deadline", body))["deadline"]
        return str(deadline["at"]) if deadline else None

    async def metrics(self) -> builtins.list[Sample]:
        """Oldest first. From the first call on, there is one for every five seconds awake in the last hour."""
        return [build(Sample, each) for each in (await self._api.call("GET", f"{self._path}/metrics"))["samples"]]

    async def pause(self) -> None:
        """Freeze it in memory, until it is woken or used."""
        await self._api.call("POST", f"{self._path}:pause")

    async def suspend(self) -> None:
        """Free its memory and keep its processes, until it is woken or used."""
        await self._api.call("POST", f"{self._path}:suspend")

    async def stop(self) -> None:
        """End its processes and keep its files. Waking it boots it."""
        await self._api.call("POST", f"{self._path}:stop")

    async def wake(self) -> None:
        await self._api.call("POST", f"{self._path}:wake")

    async def snapshot(self, name: str | None = None) -> Snapshot:
        """Save its memory, processes and disk. One with a name outlives the sandbox, and can be used as a template."""
        return build(Snapshot, await self._api.call("POST", f"{self._path}/snapshots", present(name=name)))

    async def snapshots(self) -> builtins.list[Snapshot]:
        """Newest first."""
        return [build(Snapshot, fields) for fields in await self._api.pages(f"{self._path}/snapshots")]

    async def delete_snapshot(self, snapshot: str | Snapshot) -> None:
        await self._api.call("DELETE", f"/v1/snapshots/{segment(_reference(snapshot))}")

    async def rollback(
        self, snapshot: str | Snapshot | None = None, *, ago: float | str | None = None, at: datetime | None = None
    ) -> Snapshot:
        """Go back to a snapshot, or to the last that was taken by a time. Returns the one that would undo this."""
        body = present(snapshot=snapshot and _reference(snapshot), ago=ago, at=at and at.astimezone().isoformat())
        return build(Snapshot, (await self._api.call("POST", f"{self._path}:rollback", body))["undo"])

    async def fork(self, count: int = 1, *, snapshot: str | Snapshot | None = None) -> builtins.list[AsyncSandbox]:
        """Live copies of it, or of one of its snapshots: all of them or none."""
        body = present(count=count, snapshot=snapshot and _reference(snapshot))
        return [
            AsyncSandbox(self._api, each)
            for each in (await self._api.call("POST", f"{self._path}:fork", body))["sandboxes"]
        ]

    async def diff(self, snapshot: str | Snapshot) -> builtins.list[Difference]:
        """The files that have changed since a snapshot."""
        found = await self._api.call("GET", f"{self._path}/diff", query={"snapshot": _reference(snapshot)})
        return [build(Difference, fields) for fields in found["changes"]]

    async def export(self, path: LocalPath) -> None:
        """Write it to one file, for `load` on any server. Its network rules and secrets are not in that."""
        await transfer.save(self._api, f"{self._path}/export", path)

    @classmethod
    @opening
    async def load(
        cls, path: LocalPath, *, name: str | None = None, url: str | None = None, token: str | None = None
    ) -> AsyncSandbox:
        """Start a sandbox from a file that `export` wrote."""
        api = Api(cls._transport(), url, token)
        return AsyncSandbox(api, await transfer.load(api, path, name))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    def __repr__(self) -> str:
        return f"<sandbox {self.id}>"


def _reference(snapshot: str | Snapshot) -> str:
    return snapshot if isinstance(snapshot, str) else snapshot.id


def network_rules(
    allow: Sequence[str], deny: Sequence[str], network: str | None, secrets: Sequence[str], headers: Headers | None
) -> Json:
    lists = {"allow": allow, "deny": deny, "secrets": secrets}
    tables = headers and {host: dict(own) for host, own in headers.items()}
    return present(network=network, headers=tables or None) | {
        name: listed(each) for name, each in lists.items() if each
    }


def _request(command: str | Sequence[str], stdin: bool, **options: Unpack[CommandOptions]) -> Json:
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request: Json = present(**options) | {
        "command": command if isinstance(command, str) else [*map(str, command)],
        "stdin": stdin,
    }
    if size := request.pop("pty", None):
        request["pty"] = dict(zip(("cols", "rows"), (80, 24) if size is True else size, strict=True))
    if "env" in request:
        request["env"] = dict(request["env"])
    return request
