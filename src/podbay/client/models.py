"""The values that the SDK returns. They are named tuples because dataclasses would double the CLI's start-up time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

from podbay.errors import PodbayError

T = TypeVar("T", bound=NamedTuple)


def build(kind: type[T], fields: Mapping[str, Any]) -> T:
    return kind._make(fields[name] for name in kind._fields)


class SandboxInfo(NamedTuple):
    id: str
    name: str | None
    state: str
    failure: str | None
    template: str
    template_digest: str
    runtime: str
    resources: dict[str, int]
    metadata: dict[str, str | int | bool]
    ephemeral: bool
    network: dict[str, Any]
    volume_mounts: list[dict[str, Any]]
    notice: str | None
    """What its owner should know was lost."""
    parent: str | None
    forked_from: str | None
    created_at: str
    updated_at: str


class ProcessInfo(NamedTuple):
    process_id: str
    state: str
    pid: int | None
    command: list[str] | str
    cwd: str | None
    user: str
    tag: str | None
    exit_code: int | None
    created_at: str
    ended_at: str | None


class Entry(NamedTuple):
    path: str
    name: str
    file_type: str
    """`file`, `directory`, `symlink` or `other`."""
    size_bytes: int
    mode: int
    modified_at: str
    owner_uid: int
    owner_gid: int
    symlink_target: str | None
    link_count: int
    owner: str
    group: str
    metadata: dict[str, str]
    """Its extended attributes in the `user` namespace."""


class Sample(NamedTuple):
    """What a sandbox was using, by its own word."""

    at: str
    cpu_percent: float
    memory_bytes: int
    memory_used_bytes: int
    memory_cache_bytes: int
    disk_bytes: int
    disk_used_bytes: int


class Change(NamedTuple):
    path: str
    kind: str
    """`created`, `modified`, `removed`, `renamed` (away from this path) or `chmod`."""


class Decision(NamedTuple):
    """What the gateway did with `count` alike look-ups, connections or requests."""

    time: str
    allowed: bool
    reason: str
    kind: str
    target: str
    host: str
    port: int
    method: str
    path: str
    rule: str
    detail: str
    secrets: list[str]
    inert: list[str]
    """The secrets whose placeholder was sent where it is not replaced."""
    count: int  # type: ignore[assignment]
    permit: str | None
    """The rule that would have allowed it."""


class SecretInfo(NamedTuple):
    name: str
    hosts: list[str]
    env: str
    header: str | None
    placeholder: str
    created_at: str
    updated_at: str


class VolumeInfo(NamedTuple):
    id: str
    name: str
    size_mib: int
    used_bytes: int
    sandboxes: list[str]
    """Those that have it mounted, awake or not."""
    created_at: str


class Snapshot(NamedTuple):
    id: str
    sandbox_id: str
    name: str | None
    kind: str
    """`manual`, `rolling`, `command`, `undo`, `suspend` or `fork`."""
    size_bytes: int
    """What it added to the store."""
    pause_ms: float
    created_at: str


class Difference(NamedTuple):
    path: str
    change: str
    """`added`, `modified` or `removed`."""
    is_folder: bool


class Output(str):
    """A piece of a command's output, as text. A character that is split between two pieces comes with the second."""

    stream: str
    """`stdout`, `stderr`, or `gap` where the server no longer has some of the output."""
    data: bytes
    """The exact bytes."""

    def __new__(cls, text: str, stream: str = "stdout", data: bytes = b"") -> Self:
        output = super().__new__(cls, text)
        output.stream, output.data = stream, data
        return output


class Result(NamedTuple):
    exit_code: int
    """The program's own, 128+N if signal N ended it, or 124 after a timeout."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    signal: int | None
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    """Whether some of the output was past the server's allowance and is missing."""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def problem(self) -> str | None:
        """What happened, if the exit code alone would not tell."""
        if self.timed_out:
            return "the command timed out and was killed"
        if self.out_of_memory:
            return "the sandbox ran out of memory, and a process was killed"
        return "some of the output was past the server's limits.output_mib and is missing" if self.truncated else None


class CommandFailed(PodbayError):
    """Raised for `check=True`."""

    def __init__(self, result: Result) -> None:
        tail = result.stderr_bytes[-2000:].decode(errors="replace").strip()
        super().__init__((result.problem or f"the command exited with {result.exit_code}") + (tail and f": {tail}"))
        self.result = result
