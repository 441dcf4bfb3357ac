"""Sandboxes, as E2B's control plane describes them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import Field
from starlette.responses import Response

from podbay.api import ingress, paging
from podbay.api.fields import timestamp
from podbay.api.responses import reply
from podbay.e2b.messages import Message
from podbay.e2b.network import as_rules
from podbay.e2b.state import ENVD, State
from podbay.sandboxes.sandbox import Sandbox
from podbay.store.templates import BuildRecord
from podbay.templates.images import Config
from podbay.templates.names import LATEST

# Clients turn features on by this number, and it turns on all of them.
ENVD_VERSION = "0.6.4"
DEFAULT_USER = "user"
_NEVER = 253370764800

R = TypeVar("R")
Json = dict[str, Any]


class Paged(Message):
    limit: int = Field(100, ge=1)
    next_token: str | None = Field(None, max_length=4096)

    def reply(
        self, items: Sequence[R], key: Callable[[R], tuple[float, str]], view: Callable[[R], Json], newest: bool = True
    ) -> Response:
        def fetch(last: tuple[float, str] | None, count: int) -> list[R]:
            rest = (each for each in items if not last or (key(each) < last if newest else key(each) > last))
            return sorted(rest, key=key, reverse=newest)[:count]

        page = paging.page(self.limit, self.next_token, fetch, key, view)
        response = reply(page["data"])
        if page["next_cursor"]:
            response.headers["X-Next-Token"] = page["next_cursor"]
        return response


def template(reference: str) -> str:
    """Podbay's `latest` is what E2B calls `default`, and both may go unsaid."""
    return reference.removesuffix(":latest").removesuffix(":default")


def own_tag(tag: str) -> str:
    return LATEST if tag == "default" else tag


def their_tag(tag: str) -> str:
    return "default" if tag == LATEST else tag


def build_status(record: BuildRecord) -> str:
    return "error" if record.state == "failed" else record.state


def default_user(config: Config) -> str:
    """Only what stems from a built-in template is known to have E2B's usual account."""
    return config.user or (DEFAULT_USER if config.recipe else "root")


def metadata(sandbox: Sandbox) -> dict[str, str]:
    return {key: each if isinstance(each, str) else json.dumps(each) for key, each in sandbox.record.metadata.items()}


def _identity(state: State, sandbox: Sandbox) -> Json:
    name = sandbox.record.template.partition(":")[0]
    fields = {"templateID": name, "alias": name, "sandboxID": ingress.label(sandbox.id)}
    fields |= {"clientID": sandbox.record.node, "envdVersion": ENVD_VERSION}
    return fields | ({"domain": state.context.domain} if state.context.domain else {})


def handle(state: State, sandbox: Sandbox) -> Json:
    """There is always a traffic token, since it is all that clients send with the interpreter's `/contexts`."""
    tokens = state.context.tokens
    return _identity(state, sandbox) | {
        "envdAccessToken": tokens.derive(ENVD, sandbox.id),
        "trafficAccessToken": tokens.derive(ingress.TRAFFIC, sandbox.id),
    }


def status(state: State, sandbox: Sandbox) -> str:
    return "paused" if state.is_paused(sandbox) else "running"


def listed(state: State, sandbox: Sandbox) -> Json:
    record, deadline, retention = sandbox.record, state.context.deadlines.get(sandbox), state.terms(sandbox).retention
    expiry = deadline.at + retention if deadline and deadline.passed and retention else None
    return _identity(state, sandbox) | {
        "startedAt": timestamp(record.created_at),
        "endAt": timestamp(deadline.at if deadline else _NEVER),
        "cpuCount": record.vcpu,
        "memoryMB": record.memory_mib,
        "diskSizeMB": record.disk_mib,
        "state": status(state, sandbox),
        "metadata": metadata(sandbox),
        "pausedRetentionSeconds": retention,
        "expiresAt": expiry and timestamp(expiry),
        "volumeMounts": [{"name": mount["name"], "path": mount["path"]} for mount in record.mounts],
    }


def detail(state: State, sandbox: Sandbox) -> Json:
    terms = state.terms(sandbox)
    lifecycle = {"onTimeout": "kill" if terms.on_timeout == "delete" else "pause", "autoResume": terms.auto_resume}
    rules = as_rules(state.context.fleet.network.transforms.templates(sandbox.id))
    network = terms.network | ({"rules": rules} if rules else {})
    extra = {"lifecycle": lifecycle, "network": network, "allowInternetAccess": terms.internet}
    return listed(state, sandbox) | extra | {"envdAccessToken": state.context.tokens.derive(ENVD, sandbox.id)}
