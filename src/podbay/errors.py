"""The one family of errors. The server raises them, the API maps them to HTTP, and the SDK raises them again."""

from __future__ import annotations


class PodbayError(Exception):
    """Anything that Podbay reports. `details` holds facts for programs, such as the rejected `field`."""

    code = "internal"
    status = 500
    retryable = False

    def __init__(self, message: str, **details: str) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidRequest(PodbayError):
    code, status = "invalid_request", 400


class Unauthorized(PodbayError):
    code, status = "unauthorized", 401


class Forbidden(PodbayError):
    code, status = "forbidden", 403


class NotFound(PodbayError):
    code, status = "not_found", 404


class Conflict(PodbayError):
    """The thing exists, but its state does not allow this."""

    code, status = "conflict", 409


class IdempotencyConflict(Conflict):
    code = "idempotency_conflict"


class FailedPrecondition(PodbayError):
    """Something has to be done first, and the message says what."""

    code, status = "failed_precondition", 412


class CapacityUnavailable(PodbayError):
    """The host is full."""

    code, status, retryable = "capacity_unavailable", 503, True


class RateLimited(PodbayError):
    code, status, retryable = "rate_limited", 429, True


class QuotaExceeded(RateLimited):
    """The tenant has as much as it may. `details["quota"]` says of what."""

    code, retryable = "quota_exceeded", False


class ServiceUnavailable(PodbayError):
    code, status, retryable = "service_unavailable", 503, True


class OperationFailed(PodbayError):
    """The request was sound, and the host or the guest could not carry it out."""

    code = "operation_failed"


def family(root: type[PodbayError] = PodbayError) -> dict[str, type[PodbayError]]:
    """Each error code with the most general class that has it."""
    found: dict[str, type[PodbayError]] = {}
    for child in root.__subclasses__():
        found |= family(child)
    return found | {root.code: root}
