"""Podbay: microVM sandboxes for AI agents. This is the SDK's list of public names."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from podbay.client.blocking import Files, Process, Sandbox, Secret, Watch
    from podbay.client.files import AsyncFiles, AsyncWatch
    from podbay.client.models import (
        Change,
        CommandFailed,
        Decision,
        Difference,
        Entry,
        Output,
        ProcessInfo,
        Result,
        SandboxInfo,
        SecretInfo,
        Snapshot,
    )
    from podbay.client.process import AsyncProcess
    from podbay.client.sandbox import AsyncSandbox
    from podbay.client.secrets import AsyncSecret
    from podbay.errors import (
        CapacityUnavailable,
        Conflict,
        FailedPrecondition,
        Forbidden,
        InvalidRequest,
        NotFound,
        OperationFailed,
        PodbayError,
        RateLimited,
        ServiceUnavailable,
        Unauthorized,
    )
else:

    def __getattr__(name):
        # The CLI, the jail's launcher and the server all import this package, and none should pay for the others.
        if name not in __all__:
            raise AttributeError(f"module 'podbay' has no attribute {name!r}")
        from podbay import errors
        from podbay.client import blocking, models

        return next(getattr(module, name) for module in (errors, models, blocking) if hasattr(module, name))


__all__ = [
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSecret",
    "AsyncWatch",
    "CapacityUnavailable",
    "Change",
    "CommandFailed",
    "Conflict",
    "Decision",
    "Difference",
    "Entry",
    "FailedPrecondition",
    "Files",
    "Forbidden",
    "InvalidRequest",
    "NotFound",
    "OperationFailed",
    "Output",
    "PodbayError",
    "Process",
    "ProcessInfo",
    "RateLimited",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "Secret",
    "SecretInfo",
    "ServiceUnavailable",
    "Snapshot",
    "Unauthorized",
    "Watch",
]
