"""Records as the API shows them."""

from typing import NotRequired

from typing_extensions import TypedDict

from podbay.api.fields import Time, timestamp
from podbay.api.tokens import Tokens
from podbay.sandboxes.lifecycle import State
from podbay.store.records import Metadata, Mount, OperationRecord, ProcessRecord, SandboxRecord


class Condition(TypedDict):
    condition_type: str
    status: str
    reason: str
    message: str


class Size(TypedDict):
    vcpu: int
    memory_mib: int
    disk_mib: int


class Access(TypedDict):
    allow: list[str]
    deny: list[str]
    network: str
    secrets: list[str]


def access(record: SandboxRecord) -> Access:
    policy = record.network
    return Access(
        allow=policy.get("allow", []),
        deny=policy.get("deny", []),
        network=policy.get("network", "none"),
        secrets=record.secrets,
    )


class Sandbox(TypedDict):
    id: str
    name: str | None
    state: str
    failure_code: str | None
    failure: str | None
    conditions: list[Condition]
    template: str
    template_digest: str
    runtime: str
    resources: Size
    metadata: Metadata
    ephemeral: bool
    network: Access
    volume_mounts: list[Mount]
    notice: str | None
    parent: str | None
    forked_from: str | None
    snapshots: str
    idle_timeout: str | None
    idle_action: str
    created_at: Time
    updated_at: Time


def sandbox(record: SandboxRecord) -> Sandbox:
    status = "true" if record.state == State.RUNNING else "false"
    return Sandbox(
        id=record.id,
        name=record.name,
        state=record.state,
        failure_code=record.failure and "runtime_failure",
        failure=record.failure,
        conditions=[
            Condition(condition_type=kind, status=status, reason=record.state, message=record.failure or "")
            for kind in ("ready", "network_ready")
        ],
        template=record.template,
        template_digest=record.template_digest,
        runtime=record.runtime,
        resources=Size(vcpu=record.vcpu, memory_mib=record.memory_mib, disk_mib=record.disk_mib),
        metadata=record.metadata,
        ephemeral=record.ephemeral,
        network=access(record),
        volume_mounts=record.mounts,
        notice=record.notice,
        parent=record.parent,
        forked_from=record.forked_from,
        snapshots=record.habits.get("snapshots", "rolling"),
        idle_timeout=f"{record.habits['idle_timeout']:g}s" if "idle_timeout" in record.habits else None,
        idle_action=record.habits.get("idle_action", "suspend"),
        created_at=timestamp(record.created_at),
        updated_at=timestamp(record.updated_at),
    )


class Outcome(TypedDict):
    type: str
    sandbox_id: str
    state: str
    action: str
    controller_response: None


class Operation(TypedDict):
    id: str
    kind: str
    state: str
    target_type: str
    target_id: str
    progress_message: None
    terminal_error_code: None
    terminal_error: None
    result: Outcome
    created_at: Time
    started_at: Time
    completed_at: Time
    updated_at: Time


def operation(record: OperationRecord) -> Operation:
    """An operation is finished when it is answered, and one that failed was answered with its error."""
    began, ended, action = timestamp(record.created_at), timestamp(record.completed_at), record.kind.split("_")[0]
    return Operation(
        id=record.id,
        kind=record.kind,
        state="succeeded",
        target_type="sandbox",
        target_id=record.sandbox_id,
        progress_message=None,
        terminal_error_code=None,
        terminal_error=None,
        result=Outcome(
            type="sandbox",
            sandbox_id=record.sandbox_id,
            state=record.sandbox_state,
            action=action,
            controller_response=None,
        ),
        created_at=began,
        started_at=began,
        completed_at=ended,
        updated_at=ended,
    )


class Accepted(TypedDict):
    operation_id: str
    sandbox_id: str
    operation: Operation
    sandbox: Sandbox
    from_pool: NotRequired[bool]


def accepted(done: OperationRecord, target: SandboxRecord) -> Accepted:
    return Accepted(operation_id=done.id, sandbox_id=target.id, operation=operation(done), sandbox=sandbox(target))


class Attach(TypedDict):
    url: str
    events_url: str
    token: str
    expires_at: Time
    token_transport: list[str]


class Process(TypedDict):
    """A command, which is also its own session."""

    process_id: str
    session_id: str
    sandbox_id: str
    state: str
    pid: int | None
    command: list[str] | str
    cwd: str | None
    user: str
    tag: str | None
    pty: bool
    exit_code: int | None
    exit_status: str | None
    signal: int | None
    out_of_memory: bool
    attach: Attach
    created_at: Time
    updated_at: Time
    ended_at: Time | None
    expires_at: None


def process(record: ProcessRecord, tokens: Tokens, key_id: str) -> Process:
    token, expiry = tokens.for_session(key_id, record.sandbox_id, record.id)
    session, ending, began = f"/v1/sessions/{record.id}", record.ending, timestamp(record.created_at)
    ended = timestamp(ending["at"]) if ending else None
    return Process(
        process_id=record.id,
        session_id=record.id,
        sandbox_id=record.sandbox_id,
        state="exited" if ending else "running",
        pid=record.pid,
        command=record.command,
        cwd=record.cwd,
        user=record.user,
        tag=record.tag,
        pty=record.pty,
        exit_code=ending["exit_code"] if ending else None,
        exit_status=ending["status"] if ending else None,
        signal=ending["signal"] if ending else None,
        out_of_memory=ending["out_of_memory"] if ending else False,
        attach=Attach(
            url=f"{session}/attach",
            events_url=f"{session}/events",
            token=token,
            expires_at=timestamp(expiry),
            token_transport=["authorization_header", "sec_websocket_protocol", "first_frame"],
        ),
        created_at=began,
        updated_at=ended or began,
        ended_at=ended,
        expires_at=None,
    )
