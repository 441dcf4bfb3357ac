"""Podbay: microVM sandboxes for AI agents. This is the SDK's list of public names."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from podbay.client.blocking import Files, Interpreter, Ports, Process, Sandbox, Secret, Template, Volume, Watch
    from podbay.client.files import AsyncFiles, AsyncWatch
    from podbay.client.interpreter import AsyncInterpreter, CodeContext, CodeError, Display, Execution
    from podbay.client.models import (
        Change,
        CommandFailed,
        Decision,
        Difference,
        Entry,
        Output,
        ProcessInfo,
        Result,
        Sample,
        SandboxInfo,
        SecretInfo,
        Snapshot,
        VolumeInfo,
    )
    from podbay.client.ports import AsyncPorts, Port
    from podbay.client.process import AsyncProcess
    from podbay.client.sandbox import AsyncSandbox
    from podbay.client.secrets import AsyncSecret
    from podbay.client.templates import AsyncTemplate, Build, BuildFailed, TemplateInfo
    from podbay.client.volumes import AsyncVolume
    from podbay.errors import (
        CapacityUnavailable,
        Conflict,
        FailedPrecondition,
        Forbidden,
        InvalidRequest,
        NotFound,
        OperationFailed,
        PodbayError,
        QuotaExceeded,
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
        from podbay.client import blocking, interpreter, models, ports, templates

        modules = (errors, models, interpreter, ports, templates, blocking)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


__all__ = [
    "AsyncFiles",
    "AsyncInterpreter",
    "AsyncPorts",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSecret",
    "AsyncTemplate",
    "AsyncVolume",
    "AsyncWatch",
    "Build",
    "BuildFailed",
    "CapacityUnavailable",
    "Change",
    "CodeContext",
    "CodeError",
    "CommandFailed",
    "Conflict",
    "Decision",
    "Difference",
    "Display",
    "Entry",
    "Execution",
    "FailedPrecondition",
    "Files",
    "Forbidden",
    "Interpreter",
    "InvalidRequest",
    "NotFound",
    "OperationFailed",
    "Output",
    "PodbayError",
    "Port",
    "Ports",
    "Process",
    "ProcessInfo",
    "QuotaExceeded",
    "RateLimited",
    "Result",
    "Sample",
    "Sandbox",
    "SandboxInfo",
    "Secret",
    "SecretInfo",
    "ServiceUnavailable",
    "Snapshot",
    "Template",
    "TemplateInfo",
    "Unauthorized",
    "Volume",
    "VolumeInfo",
    "Watch",
]
