"""The rows of the database, as the rest of the server sees them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from typing_extensions import TypedDict

TENANT = "default"
"""The tenant of the server's own token."""
NODE = "local"

Metadata = dict[str, str | int | bool]


class Mount(TypedDict):
    volume_id: str
    name: str
    path: str
    read_only: bool


@dataclass
class SandboxRecord:
    id: str
    name: str | None
    state: str
    template: str
    template_digest: str
    runtime: str
    base: str
    """The saved machine that it was restored from."""
    vcpu: int
    memory_mib: int
    disk_mib: int
    env: dict[str, str]
    metadata: Metadata
    ephemeral: bool
    created_at: float
    updated_at: float
    network: dict[str, Any] = field(default_factory=dict)
    """Its policy, as the arguments of `Policy.parse`."""
    secrets: list[str] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    kit: str = ""
    habits: dict[str, Any] = field(default_factory=dict)
    """Where it departs from the server's settings: `snapshots`, `idle_timeout` and `idle_action`."""
    resume_from: str | None = None
    """The snapshot that holds it while it is suspended."""
    parent: str | None = None
    """The snapshot that it was forked from."""
    forked_from: str | None = None
    """That snapshot's sandbox, which is known even after the snapshot has been thinned out."""
    notice: str | None = None
    """What its owner should know was lost."""
    failure: str | None = None
    tenant: str = TENANT
    node: str = NODE


class Ending(TypedDict):
    status: str
    """`exited`, `signaled`, `timed_out`, or `unknown` when the sandbox ended first."""
    exit_code: int | None
    signal: int | None
    out_of_memory: bool
    error: str | None
    chunks: int
    """How many pieces of output there were, kept or not."""
    at: float


@dataclass
class ProcessRecord:
    id: str
    sandbox_id: str
    stream: int
    command: list[str] | str
    user: str
    cwd: str | None
    tag: str | None
    stdin: bool
    pty: bool
    created_at: float
    pid: int | None = None
    shift: int = 0
    """What to add to the number of a message of its stream to get that of a chunk of its log. A restore moves it."""
    ending: Ending | None = None


@dataclass
class OperationRecord:
    id: str
    kind: str
    sandbox_id: str
    sandbox_state: str
    created_at: float
    completed_at: float
    tenant: str = TENANT


@dataclass
class SnapshotRecord:
    id: str
    sandbox_id: str
    kind: str
    name: str | None
    about: dict[str, Any]
    manifest: dict[str, Any]
    size_bytes: int
    """What had changed since the one before, compressed."""
    pause: float
    created_at: float
    tenant: str = TENANT
