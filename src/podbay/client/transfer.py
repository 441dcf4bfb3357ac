"""A sandbox or a backup to a private file, and a sandbox back."""

from __future__ import annotations

from contextlib import closing

from podbay.client.api import Api, Json
from podbay.client.files import LocalPath, local_errors
from podbay.errors import ServiceUnavailable


async def save(api: Api, path: str, target: LocalPath) -> None:
    from pathlib import Path

    from podbay.client import archive

    with local_errors(), closing(await api.open("GET", path)) as reply:
        try:
            await api.transport.consume(reply, lambda pull: archive.deliver(pull, Path(target), 0o600))
        except ConnectionError:
            raise ServiceUnavailable("the download broke off") from None


async def load(api: Api, source: LocalPath, name: str | None) -> Json:
    from pathlib import Path

    from podbay.client import archive

    with local_errors():
        accepted = await api.call("PUT", "/v1/imports", query={"name": name}, body=archive.pieces(Path(source)))
    sandbox: Json = accepted["sandbox"]
    return sandbox
