"""One image in a registry, by the OCI distribution protocol."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

import aiohttp
from pydantic import BaseModel, Field
from yarl import URL

from podbay.builder import oci
from podbay.builder.fetching import Fetcher
from podbay.builder.jobs import Job
from podbay.builder.workshop import Place, Workshop
from podbay.errors import InvalidRequest, NotFound, OperationFailed, ServiceUnavailable, Unauthorized
from podbay.gateway.trust import upstream_roots
from podbay.store.records import TENANT
from podbay.templates.cache import key_of


class _Grant(BaseModel):
    token: str = Field("", pattern=r"^[!-~]*$")
    access_token: str = Field("", pattern=r"^[!-~]*$")


@lru_cache(1)
def _tls(roots: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=roots or None)


class Registry:
    def __init__(self, job: Job, name: oci.Name) -> None:
        self._job, self._name, self._authorization = job, name, ""
        settings = job.fleet.host.settings
        rules = settings.gateway.for_gateway(job.fleet.host.folder.parent)
        mirror = {oci.canonical_host(host): url for host, url in settings.templates.mirrors.items()}.get(name.host)
        self._base = URL(mirror or f"https://{f'registry-1.{oci.HUB}' if name.host == oci.HUB else name.host}")
        host = self._base.raw_host or ""
        # Whoever holds the operator's key to a server that listens on loopback alone is at home on this machine.
        at_home = job.tenant == TENANT and not job.fleet.catalog.exposed and host in ("localhost", "127.0.0.1", "::1")
        self._fetcher = Fetcher(rules, _tls(upstream_roots(rules)), host if mirror or at_home else None)
        self._may_be_plain = not mirror and self._fetcher.is_local(host)
        self._login = {oci.canonical_host(each): login for each, login in job.wishes.logins.items()}.get(name.host)
        job.scope.push_async_callback(self._fetcher.close)

    async def image(self) -> oci.Image:
        """A tag is looked up each time. If the registry is away, it means what it meant last."""
        job, name = self._job, self._name
        known = job.recall(key := key_of("image", *name))
        if not (known and name.version.startswith("sha256:")):
            try:
                # Registries that limit pulls do not count a HEAD.
                async with self._open("HEAD", f"manifests/{name.version}") as reply:
                    digest = reply.headers.get("Docker-Content-Digest")
            except ServiceUnavailable as error:
                if not known:
                    raise
                job.log.say(f"  {error.message}; using the image that was pulled before")
            else:
                if not (known and digest == known.value["digest"]):
                    known = None
        if known:
            return oci.Image.model_validate(known.value["image"])
        top = await self._manifest(name.version)
        image = await oci.resolve(oci.decode(oci.Manifest, top, "manifest"), self._manifest, self._blob)
        await job.cache.put(job.tenant, key, {"digest": _digest(top), "image": image.model_dump(mode="json")})
        return image

    async def lay(self, layer: oci.Descriptor, workshop: Workshop) -> Place:
        self._job.log.say(f"  pulling {layer.digest[:19]}, {layer.size / 2**20:.1f} MiB")
        place, total, done = workshop.reserve(layer.size), hashlib.sha256(), 0
        async with self._open("GET", f"blobs/{layer.digest}") as reply:
            async for data in reply.content.iter_any():
                total.update(data)
                if done + len(data) > layer.size:
                    break
                done += os.pwrite(workshop.inputs, data, place[0] + done)
        if (f"sha256:{total.hexdigest()}", done) != (layer.digest, layer.size):
            raise OperationFailed(f"what the registry sent for the layer {layer.digest[:19]} does not match its digest")
        return place

    async def _manifest(self, version: str) -> bytes:
        return await self._document("manifests", version)

    async def _blob(self, digest: str) -> bytes:
        return await self._document("blobs", digest)

    async def _document(self, kind: str, version: str) -> bytes:
        async with self._open("GET", f"{kind}/{version}") as reply:
            data = await _read(reply)
        if version.startswith("sha256:") and _digest(data) != version:
            raise OperationFailed(f"what the registry sent for {version[:19]} does not match its digest")
        return data

    @asynccontextmanager
    async def _open(self, method: str, path: str) -> AsyncIterator[aiohttp.ClientResponse]:
        host, repository, version = self._name
        try:
            reply = await self._request(method, path)
            if reply.status == 401:
                reply.close()
                self._authorization = await self._authorize(reply.headers.get("WWW-Authenticate", ""))
                reply = await self._request(method, path)
            async with reply:
                if reply.status in (401, 403):
                    cause = "refuses the login that was given" if self._login else "needs a login"
                    raise Unauthorized(f"{host} {cause}, or has no image {repository}", registry=host)
                if reply.status == 404:
                    raise NotFound(
                        f"{host} has no {repository}{'@' if ':' in version else ':'}{version}, or not all of it"
                    )
                if reply.status != 200:
                    kind = ServiceUnavailable if reply.status >= 429 else OperationFailed
                    raise kind(f"{host} answered {reply.status}")
                yield reply
        except (aiohttp.ClientError, TimeoutError):
            raise ServiceUnavailable(f"the reply of {host} broke off") from None
        except ValueError:
            raise OperationFailed(f"{host} sent an address that is not valid") from None

    async def _request(self, method: str, path: str) -> aiohttp.ClientResponse:
        headers = {"Accept": ", ".join(oci.MANIFEST_TYPES)}
        headers |= {"Authorization": self._authorization} if self._authorization else {}
        path = f"/v2/{self._base.path.strip('/')}/{self._name.repository}/{path}".replace("//", "/")
        if self._may_be_plain:  # as Docker does, for a registry on this machine
            self._may_be_plain = False
            with suppress(ServiceUnavailable):
                return await self._fetcher.request(method, self._base.with_path(path), headers)
            self._base = self._base.with_scheme("http")
        return await self._fetcher.request(method, self._base.with_path(path), headers)

    async def _authorize(self, challenge: str) -> str:
        basic = f"Basic {base64.b64encode(':'.join(self._login).encode()).decode()}" if self._login else ""
        fields = {name.lower(): value for name, value in re.findall(r'(\w+)="([^"]*)"', challenge)}
        if not (challenge.lower().startswith("bearer") and "realm" in fields):
            return basic
        query = {"service": fields.get("service", ""), "scope": fields.get("scope", f"repository:{self._name[1]}:pull")}
        url = URL(fields["realm"]).update_query(query)
        async with await self._fetcher.request("GET", url, {"Authorization": basic} if basic else {}) as reply:
            grant = oci.decode(_Grant, await _read(reply), "token") if reply.status == 200 else _Grant()
        return f"Bearer {token}" if (token := grant.token or grant.access_token) else ""


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


async def _read(reply: aiohttp.ClientResponse) -> bytes:
    data = b""
    async for piece in reply.content.iter_any():
        if len(data := data + piece) > oci.LARGEST_DOCUMENT:
            raise InvalidRequest(f"a manifest or a configuration is at most {oci.LARGEST_DOCUMENT} bytes")
    return data
