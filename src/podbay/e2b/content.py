"""`/files`: downloads and uploads, with the sandbox's token or a signed URL."""

from __future__ import annotations

import base64
import hashlib
import hmac
import posixpath
import time
from collections.abc import AsyncIterable, Iterable
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from podbay.api.fields import GuestPath
from podbay.api.ingress import INERT
from podbay.api.responses import Streamed, reply
from podbay.e2b import uploads
from podbay.e2b.calls import Call
from podbay.e2b.filesystem import METADATA_PREFIX, own_metadata
from podbay.e2b.messages import Message, Routes, decode, query
from podbay.e2b.state import ENVD, State
from podbay.errors import InvalidRequest, Unauthorized
from podbay.sandboxes.sandbox import Sandbox

routes: Routes[Call] = Routes()

_HEADER = "x-metadata-"


class _Query(Message):
    path: str = ""
    username: str = ""
    signature: str = ""
    signature_expiration: int | None = None


class _Place(Message):
    path: GuestPath


def signer(state: State, request: Request, candidates: Iterable[Sandbox]) -> Sandbox:
    wanted = query(request, _Query)
    given, expiry = wanted.signature.replace(" ", "+").encode(), wanted.signature_expiration
    for sandbox in candidates:
        token = state.context.tokens.derive(ENVD, sandbox.id)
        parts = [wanted.path, "read" if request.method == "GET" else "write", wanted.username, token]
        digest = hashlib.sha256(":".join(parts if expiry is None else [*parts, str(expiry)]).encode()).digest()
        if hmac.compare_digest(given, b"v1_" + base64.b64encode(digest).rstrip(b"=")):
            if expiry is not None and expiry < time.time():
                raise Unauthorized("signature is already expired")
            return sandbox
    raise Unauthorized("invalid signature")


async def signed(state: State, request: Request) -> Response:
    """Under E2B_SANDBOX_URL a signed URL does not name its sandbox, which leaves only trying each one's token."""
    return await Call(state, request, signer(state, request, state.context.fleet.all())).perform(routes)


@routes.on("GET /files")
async def download(call: Call) -> Response:
    wanted = query(call.request, _Query)
    path = decode(_Place, {"path": wanted.path}).path
    pieces = call.held(call.files(wanted.username).read(path), None, b"")
    # This may be the API's own origin, so a browser is only ever allowed to save it.
    response = Streamed(pieces, "application/octet-stream")
    disposition = f"attachment; filename*=utf-8''{quote(posixpath.basename(path), safe='')}"
    response.raw_headers += [*INERT[:2], (b"content-disposition", disposition.encode())]
    return response


@routes.on("POST /files")
async def upload(call: Call) -> Response:
    wanted, headers = query(call.request, _Query), call.request.headers
    named = (name for name in headers if name.startswith(_HEADER))
    metadata = {METADATA_PREFIX + name.removeprefix(_HEADER): headers[name] for name in named}
    if sum(map(len, (*metadata, *metadata.values()))) > 3072:
        raise InvalidRequest("a file's metadata is at most 3072 bytes")

    async def write(path: str, source: AsyncIterable[bytes]) -> dict[str, object]:
        path = decode(_Place, {"path": path}).path
        path = posixpath.normpath((await call.files(wanted.username).write(path, source, metadata=metadata)).path)
        entry = {"name": posixpath.basename(path), "type": "file", "path": path}
        return entry | {"metadata": own_metadata(metadata) or None}

    source = uploads.decoded(call.request.stream(), headers.get("content-encoding", "identity"))
    if not (kind := headers.get("content-type", "")).lower().startswith("multipart/"):
        return reply([await write(wanted.path, source)])
    # A path in the query is the one that was signed, so no part can choose another.
    written: list[dict[str, object]] = []
    async for name, part in uploads.Form(kind, source).files():
        if written and wanted.path:
            raise InvalidRequest("with a path in the query, the form can hold only one file")
        written.append(await write(wanted.path or name, part))
    return reply(written)
