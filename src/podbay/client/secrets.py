"""Secrets."""

from __future__ import annotations

import builtins
from collections.abc import Sequence

from podbay.client.api import Api, Resource, listed, present, segment
from podbay.client.models import SecretInfo, build


class AsyncSecret(Resource):
    """Credentials that sandboxes can use but never read."""

    @classmethod
    async def set(
        cls,
        name: str,
        value: str,
        *,
        hosts: Sequence[str],
        env: str | None = None,
        header: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> SecretInfo:
        """Store one, or replace it, in running sandboxes too. Each of `hosts` is a rule."""
        body = present(value=value, hosts=listed(hosts), env=env, header=header)
        return build(
            SecretInfo, await Api(cls._transport(), url, token).call("PUT", f"/v1/secrets/{segment(name)}", body)
        )

    @classmethod
    async def list(cls, *, url: str | None = None, token: str | None = None) -> builtins.list[SecretInfo]:
        return [build(SecretInfo, fields) for fields in await Api(cls._transport(), url, token).pages("/v1/secrets")]

    @classmethod
    async def delete(cls, name: str, *, url: str | None = None, token: str | None = None) -> None:
        """Delete one, and take it from every sandbox that has it."""
        await Api(cls._transport(), url, token).call("DELETE", f"/v1/secrets/{segment(name)}")
