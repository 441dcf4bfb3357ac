"""Routes for secrets. A value goes in, and never comes out."""

from fastapi import APIRouter, Request, Response
from pydantic import SecretStr
from typing_extensions import TypedDict

from podbay import gateway
from podbay.api import paging
from podbay.api.context import context, tenant
from podbay.api.fields import Body, Time, timestamp
from podbay.api.network import Texts
from podbay.api.responses import Ok, ok, reply
from podbay.sandboxes.vault import Kept

router = APIRouter(prefix="/v1/secrets", tags=["secrets"])


class SetSecret(Body):
    value: SecretStr
    hosts: Texts
    env: str | None = None
    header: str | None = None


class Secret(TypedDict):
    name: str
    hosts: list[str]
    env: str
    header: str | None
    placeholder: str
    created_at: Time
    updated_at: Time


def _view(kept: Kept) -> Secret:
    return Secret(
        name=kept.secret.name,
        hosts=[*map(str, kept.secret.hosts)],
        env=kept.secret.env,
        header=kept.secret.header,
        placeholder=kept.secret.placeholder,
        created_at=timestamp(kept.created_at),
        updated_at=timestamp(kept.updated_at),
    )


@router.get("", response_model=paging.Page[Secret])
async def list_secrets(request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None) -> Response:
    return reply(paging.by_name(limit, cursor, context(request).fleet.network.vault.kept[tenant(request)], _view))


@router.get("/{name}", response_model=Secret)
async def get_secret(request: Request, name: str) -> Response:
    return reply(_view(context(request).fleet.network.vault.get(tenant(request), name)))


@router.put("/{name}", response_model=Secret)
async def set_secret(request: Request, name: str, body: SetSecret) -> Response:
    """Sandboxes that have it use the new value by the time of the reply."""
    secret = gateway.Secret.parse(name, body.value.get_secret_value(), body.hosts, body.env, body.header)
    await context(request).fleet.set_secret(tenant(request), secret)
    return await get_secret(request, name)


@router.delete("/{name}", response_model=Ok)
async def delete_secret(request: Request, name: str) -> Response:
    await context(request).fleet.remove_secret(tenant(request), name)
    return ok()
