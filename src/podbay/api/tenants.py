"""Routes for API keys and quotas."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field, create_model
from typing_extensions import TypedDict

from podbay.api import paging
from podbay.api.context import caller, context
from podbay.api.fields import Body, Duration, Time, text_within, timestamp
from podbay.api.responses import reply
from podbay.api.scopes import USUAL, Scope
from podbay.settings import Quota
from podbay.store.records import TENANT
from podbay.store.tenants import KeyRecord

router = APIRouter(prefix="/v1", tags=["tenants"])

_TENANT = r"^[a-z0-9][a-z0-9_.-]{0,62}$"
TenantName = Annotated[str, Path(pattern=_TENANT)]


class CreateKey(Body):
    tenant: str = Field(TENANT, pattern=_TENANT)
    name: Annotated[str, text_within(256)] = ""
    scopes: list[Scope] = Field([*USUAL], min_length=1, max_length=16)
    lifetime: Duration | None = None


SetQuota = create_model(  # type: ignore[call-overload]
    "SetQuota",
    __config__={"extra": "forbid", "strict": True},
    **{name: (Annotated[int, *field.metadata] | None, None) for name, field in Quota.model_fields.items()},
)


class Key(TypedDict):
    id: str
    tenant: str
    name: str
    scopes: list[str]
    created_at: Time
    expires_at: Time | None
    revoked_at: Time | None


class NewKey(Key):
    token: str


class Tenant(TypedDict):
    name: str
    quota: dict[str, int]
    usage: dict[str, int]


class Caller(TypedDict):
    key: Key
    tenant: Tenant


def _key(key: KeyRecord) -> Key:
    return Key(
        id=key.id,
        tenant=key.tenant,
        name=key.name,
        scopes=key.scopes,
        created_at=timestamp(key.created_at),
        expires_at=timestamp(key.expires_at) if key.expires_at else None,
        revoked_at=timestamp(key.revoked_at) if key.revoked_at else None,
    )


def _tenant(request: Request, name: str) -> Tenant:
    fleet = context(request).fleet
    return Tenant(name=name, quota={**fleet.quotas.of(name)}, usage=fleet.usage(name))


@router.get("/me", response_model=Caller)
async def get_caller(request: Request) -> Response:
    """The key that this request came with, and its tenant's quota."""
    return reply(Caller(key=_key(key := caller(request)), tenant=_tenant(request, key.tenant)))


@router.post("/keys", status_code=201, response_model=NewKey)
async def create_key(request: Request, body: CreateKey) -> Response:
    """This is the only time that the token is shown."""
    key, token = await context(request).keyring.issue(body.tenant, body.name, body.scopes, body.lifetime)
    return reply({**_key(key), "token": token}, 201)


@router.get("/keys", response_model=paging.Page[Key])
async def list_keys(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    keys = {f"{key.tenant} {key.created_at:f} {key.id}": key for key in context(request).keyring.issued()}
    return reply(paging.by_name(limit, cursor, keys, _key))


@router.delete("/keys/{key}", response_model=Key)
async def revoke_key(request: Request, key: str) -> Response:
    """Streams that were opened with it carry nothing more."""
    return reply(_key(await context(request).keyring.revoke(key)))


@router.get("/tenants", response_model=paging.Page[Tenant])
async def list_tenants(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    found = context(request)
    names = {TENANT, *found.fleet.quotas.tenants(), *(key.tenant for key in found.keyring.issued())}
    return reply(paging.by_name(limit, cursor, {name: name for name in names}, lambda name: _tenant(request, name)))


@router.patch("/tenants/{tenant}/quota", response_model=Tenant)
async def set_quota(request: Request, tenant: TenantName, body: SetQuota) -> Response:
    """A null gives that limit its usual value again."""
    fleet = context(request).fleet
    fleet.quotas.change(tenant, body.model_dump(exclude_unset=True))
    await fleet.ledger.database.sync()
    return reply(_tenant(request, tenant))
