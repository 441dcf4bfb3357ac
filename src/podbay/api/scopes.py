"""What a key has to be allowed, for each request of every API."""

from __future__ import annotations

import re
from enum import StrEnum


class Scope(StrEnum):
    READ = "read"
    """Look at all that the tenant has, files and output included, and change nothing."""
    WRITE = "write"
    """Make, use and delete sandboxes, snapshots and volumes."""
    SECRETS = "secrets"
    """Set and delete secrets."""
    TEMPLATES = "templates"
    """Build, tag and delete templates."""
    METRICS = "metrics"
    """Read the whole server's counters."""
    ADMIN = "admin"
    """All of the above, and what concerns every tenant: keys, quotas, storage and backups."""


USUAL = (Scope.READ, Scope.WRITE, Scope.SECRETS, Scope.TEMPLATES)

_RULES = [
    (re.compile(pattern, re.S), scope)
    for pattern, scope in [
        (r"GET /metrics", Scope.METRICS),
        (r"\w+ /v1/(keys|tenants|storage|server|backup).*", Scope.ADMIN),
        # These hand out a token that does more than read, or take a snapshot.
        (r"GET /v1/sandboxes/[^/]+/(ports/.*|export)", Scope.WRITE),
        (r"GET /(sandboxes|volumes)/[^/]+", Scope.WRITE),
        (r"GET /templates/.+/files/.*", Scope.TEMPLATES),
        (r"(GET|HEAD) .*|POST /v1/(sandboxes|volumes)/[^/]+/files:(list|stat|read)", Scope.READ),
        (r"\w+ (/v1)?/secrets.*", Scope.SECRETS),
        (r"POST /v1/templates/.+:prepare", Scope.WRITE),
        (r"\w+ (/v[123])?/(templates|builds).*", Scope.TEMPLATES),
    ]
]


def needed(method: str, path: str) -> Scope:
    line = f"{method} {path}"
    return next((scope for pattern, scope in _RULES if pattern.fullmatch(line)), Scope.WRITE)
