"""Routes for a sandbox's network rules and audit, and for saved rule sets."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from podbay import gateway
from podbay.api import paging, views
from podbay.api.context import context, find, tenant
from podbay.api.fields import Body, Time, text_within, timestamp
from podbay.api.output import last_event_id
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply
from podbay.errors import InvalidRequest
from podbay.sandboxes.network import Access, Network

router = APIRouter(prefix="/v1", tags=["network"])

Texts = Annotated[list[Annotated[str, text_within(2048)]], Field(max_length=1024)]
_Headers = Annotated[dict[str, Annotated[str, text_within(8192)]], Field(max_length=64)]


class Rules(Body):
    allow: Texts | None = None
    deny: Texts | None = None
    network: Literal["public", "none"] | None = None
    secrets: Annotated[Texts, Field(max_length=64)] | None = None
    headers: Annotated[dict[str, _Headers], Field(max_length=128)] | None = Field(
        None, description="For a host or a wildcard, headers to set on HTTPS requests. They allow nothing."
    )
    network_policy: dict[str, Any] | None = Field(None, description="SPACE's form, in place of allow, deny and network")

    def access(self, network: Network, owner: str) -> Access:
        if self.network_policy is None:
            policy = network.policy(owner, self.allow or (), self.deny or (), self.network)
        elif self.allow or self.deny or self.network:
            raise InvalidRequest(
                "give network_policy, or allow, deny and network, but not both", field="network_policy"
            )
        else:
            policy = gateway.Policy.from_space(self.network_policy)
        headers = {host: {name: [text] for name, text in own.items()} for host, own in (self.headers or {}).items()}
        return network.access(owner, policy, self.secrets or (), headers)


class RuleChanges(Body):
    add: Texts = Field([], description="Allow rules")
    remove: Texts = Field([], description="Allow rules that it has")
    network: Literal["public", "none"] | None = None


class RuleSet(Body):
    rules: Texts


class Decision(TypedDict):
    time: Time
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
    count: int
    permit: str | None


class Reach(views.Access):
    headers: dict[str, list[str]]
    """Only their names."""


class Suggestion(TypedDict):
    allow: list[str]


def _view(decision: gateway.Decision) -> dict[str, Any]:
    return decision.as_json() | {"time": timestamp(decision.time), "target": decision.target}


@router.get("/sandboxes/{sandbox}/network", response_model=Reach)
async def get_network(request: Request, sandbox: str) -> Response:
    box = find(request, sandbox)
    headers = context(request).fleet.network.transforms.templates(box.id)
    return reply({**views.access(box.record), "headers": {host: [*own] for host, own in headers.items()}})


@router.put("/sandboxes/{sandbox}/network", response_model=Reach)
async def set_network(request: Request, sandbox: str, body: Rules) -> Response:
    """Replaces the rules, the secrets and the headers. They are enforced, on open connections too, before the reply."""
    fleet = context(request).fleet
    box = find(request, sandbox)
    await fleet.set_access(box, body.access(fleet.network, box.tenant))
    return await get_network(request, box.id)


@router.patch("/sandboxes/{sandbox}/network", response_model=Reach)
async def change_network(request: Request, sandbox: str, body: RuleChanges) -> Response:
    """Adds and removes allow rules in one step. Its other rules, its secrets and its headers stay."""
    fleet, box = context(request).fleet, find(request, sandbox)
    access, now = fleet.network.access_of(box.record), views.access(box.record)
    removed = [str(rule) for rule in fleet.network.policy(box.tenant, body.remove, (), None).allow]
    for rule in removed:
        if rule not in now["allow"]:
            raise InvalidRequest(f"the sandbox has no allow rule {rule!r}", field="remove")
    allow = [*(rule for rule in now["allow"] if rule not in removed), *body.add]
    policy = fleet.network.policy(box.tenant, allow, now["deny"], body.network or now["network"])
    await fleet.set_access(box, replace(access, policy=policy))
    return await get_network(request, box.id)


async def _flushed(request: Request, sandbox: str) -> tuple[Network, str]:
    fleet = context(request).fleet
    sandbox_id = find(request, sandbox).id
    await fleet.network.gateway.flush()
    return fleet.network, sandbox_id


@router.get("/sandboxes/{sandbox}/audit", response_model=paging.Page[Decision])
async def list_decisions(
    request: Request, sandbox: str, limit: paging.Limit = 0, cursor: paging.Cursor = None, allowed: bool | None = None
) -> Response:
    """Oldest first."""
    network, sandbox_id = await _flushed(request, sandbox)
    found = paging.page(
        limit,
        cursor,
        lambda key, count: network.audit.read(sandbox_id, int(key[0]) if key else 0, count, allowed),
        lambda row: (row[0], ""),
        lambda row: _view(row[1]),
    )
    return reply(found)


@router.get(
    "/sandboxes/{sandbox}/audit/events", response_class=Response, responses=documented(EVENT_STREAM, "Decisions")
)
async def follow_decisions(request: Request, sandbox: str) -> Response:
    """From the oldest that is kept, or from after `Last-Event-ID`."""
    fleet, after = context(request).fleet, last_event_id(request) or 0
    box = find(request, sandbox)

    async def events() -> AsyncGenerator[bytes]:
        yield b": following\n\n"
        async with aclosing(fleet.network.audit.follow(box.id, after, box.gone)) as batches:
            async for batch in batches:
                yield b"".join(event("decision", number, **_view(decision)) for number, decision in batch)

    return Streamed(events(), EVENT_STREAM)


@router.get("/sandboxes/{sandbox}/audit:suggest", response_model=Suggestion)
async def suggest_policy(request: Request, sandbox: str, refused: bool = True) -> Response:
    """The smallest allowlist that would have served. With `refused`, it covers what only lacked a rule."""
    network, sandbox_id = await _flushed(request, sandbox)
    return reply(
        Suggestion(allow=gateway.suggest([each for _, each in network.audit.read(sandbox_id)], refused=refused))
    )


@router.get("/rule-sets", response_model=dict[str, list[str]])
async def list_rule_sets(request: Request) -> Response:
    return reply(context(request).fleet.network.rule_sets(tenant(request)))


@router.put("/rule-sets/{name}", response_model=Ok)
async def save_rule_set(request: Request, name: str, body: RuleSet) -> Response:
    context(request).fleet.network.save_rule_set(tenant(request), name, body.rules)
    return ok()


@router.delete("/rule-sets/{name}", response_model=Ok)
async def delete_rule_set(request: Request, name: str) -> Response:
    context(request).fleet.network.save_rule_set(tenant(request), name, None)
    return ok()
