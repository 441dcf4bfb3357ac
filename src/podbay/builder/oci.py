"""Container images: their names, manifests and configuration."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from podbay.errors import InvalidRequest
from podbay.templates.images import MOST_LAYERS, Config

HUB = "docker.io"
LARGEST_DOCUMENT = 4 * 1024 * 1024
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_HOST = r"localhost(?::\d{1,5})?|[\w-]+(?:(?:\.[\w-]+)+(?::\d{1,5})?|:\d{1,5})|\[[0-9a-f:]+\](?::\d{1,5})?"
_PART = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?:({_HOST})/)?({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.A
)

M = TypeVar("M", bound=BaseModel)


class Name(NamedTuple):
    host: str
    repository: str
    version: str
    """A tag or a digest."""


def canonical_host(host: str) -> str:
    """Docker's own files name a registry by a URL, and the hub in several ways."""
    host = host.lower().rpartition("://")[2].partition("/")[0]
    return HUB if host.endswith(f".{HUB}") else host


def parse_name(text: str) -> Name:
    if not (found := len(text) < 1024 and _NAME.fullmatch(text.removeprefix("docker://"))):
        raise InvalidRequest(f"{text[:200]!r} is not an image's name, such as ubuntu:24.04 or registry.example/app:1")
    host = canonical_host(found[1] or HUB)
    repository = f"library/{found[2]}" if host == HUB and "/" not in found[2] else found[2]
    return Name(host, repository, found[4] or found[3] or "latest")


class Platform(BaseModel):
    os: str = "linux"
    architecture: str = "amd64"

    def __str__(self) -> str:
        return f"{self.os[:20]}/{self.architecture[:20]}"


class Descriptor(BaseModel):
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0, lt=2**50)]
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(BaseModel):
    """Either an index of `manifests`, or one image's."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: Annotated[list[Descriptor], Field(max_length=MOST_LAYERS)] | None = None


class _Health(BaseModel):
    Test: list[str] | None = None


class _Settings(BaseModel):
    Env: list[str] | None = None
    User: str | None = None
    WorkingDir: str | None = None
    Shell: list[str] | None = None
    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    Healthcheck: _Health | None = None
    OnBuild: list[str] | None = None


class _Configuration(Platform):
    config: _Settings | None = None


class Image(BaseModel):
    config: Config
    layers: list[Descriptor]
    has_triggers: bool


def decode(model: type[M], data: bytes, what: str) -> M:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(
            f"its {what} cannot be read: {'.'.join(map(str, problem['loc']))[:100]} {problem['msg']}"
        ) from None


async def resolve(
    manifest: Manifest, read_manifest: Callable[[str], Awaitable[bytes]], read_blob: Callable[[str], Awaitable[bytes]]
) -> Image:
    """Follow indexes to the image for this machine. The readers take a digest, and check what they return."""
    for _ in range(4):
        if manifest.config:
            return describe(await read_blob(manifest.config.digest), manifest.layers or [])
        offers = manifest.manifests or []
        if not (chosen := next((each for each in offers if each.platform in (None, Platform())), None)):
            others = ", ".join(sorted({str(each.platform) for each in offers})[:10])
            raise InvalidRequest(f"it has no image for {Platform()}" + (others and f", only for {others}"))
        manifest = decode(Manifest, await read_manifest(chosen.digest), "manifest")
    raise InvalidRequest("its indexes are nested too deeply")


def describe(configuration: bytes, layers: list[Descriptor]) -> Image:
    parsed = decode(_Configuration, configuration, "configuration")
    if str(parsed) != str(Platform()):
        raise InvalidRequest(f"it is for {parsed}, and sandboxes are {Platform()}")
    given = parsed.config or _Settings()
    kind, *check = (given.Healthcheck and given.Healthcheck.Test) or ["NONE"]
    shell = given.Shell or Config().shell
    try:
        config = Config(
            env={name: value for name, _, value in (each.partition("=") for each in given.Env or ()) if name},
            user=given.User or None,
            workdir="/" + given.WorkingDir.lstrip("/") if given.WorkingDir else None,
            shell=shell,
            entrypoint=given.Entrypoint or [],
            cmd=given.Cmd or [],
            health={"CMD": check, "CMD-SHELL": [*shell, *check]}.get(kind) if check else None,
        )
    except ValidationError:
        raise InvalidRequest("its configuration has a NUL character") from None
    return Image(config=config, layers=layers, has_triggers=bool(given.OnBuild))
