"""Templates, and building them."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from podbay.client.api import Api, Json, Resource, listed, present, segment
from podbay.client.models import Snapshot, build
from podbay.client.sandbox import Headers, network_rules
from podbay.errors import FailedPrecondition, InvalidRequest, PodbayError

if TYPE_CHECKING:
    from podbay.client.contexts import Bundle

LocalPath = str | os.PathLike[str]
Listener = Callable[[str], object]


class TemplateInfo(NamedTuple):
    name: str
    description: str
    prepared: bool
    digest: str | None
    size_bytes: int | None
    resources: dict[str, int]
    tags: dict[str, str]
    """The digest that each names."""
    releases: list[str]
    """Digests, newest first."""
    created_at: str | None
    updated_at: str | None


class Build(NamedTuple):
    id: str
    name: str
    tags: list[str]
    state: str
    digest: str | None
    failure: dict[str, str] | None
    created_at: str
    finished_at: str | None


class BuildFailed(PodbayError):
    """`cause` names the step, and `output` is the last of what that printed."""

    def __init__(self, ended: Build) -> None:
        failure = dict(ended.failure or {})
        self.build, self.cause, self.output = (
            ended,
            failure.pop("message", "it has not begun"),
            failure.pop("output", ""),
        )
        super().__init__(f"{self.cause}\n{self.output}".rstrip())
        self.details = failure


class AsyncTemplate(Resource):
    """What sandboxes start from. One is named NAME, NAME:TAG or NAME@sha256:HEX."""

    @classmethod
    async def build(
        cls,
        name: str,
        context: LocalPath | None = None,
        *,
        file: LocalPath | None = None,
        dockerfile: str | None = None,
        image: LocalPath | None = None,
        source: str | Snapshot | None = None,
        arguments: Mapping[str, str] | None = None,
        target: str | None = None,
        tags: Sequence[str] = (),
        start: str | Sequence[str] | Literal[True] | None = None,
        ready: str | Sequence[str] | None = None,
        ready_port: int | None = None,
        ready_path: str | None = None,
        ready_timeout: float | str | None = None,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
        network: str | None = None,
        secrets: Sequence[str] = (),
        headers: Headers | None = None,
        logins: Mapping[str, tuple[str, str]] | None = None,
        cache: bool = True,
        prepare: bool = True,
        on_log: Listener | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> Build:
        """Build from a Dockerfile, an `image`, or the template or snapshot `source`. Raises BuildFailed.

        The Dockerfile is the one in the folder `context`, or the `file`, or the text `dockerfile`. An `image` is in a
        registry, or is the path of an OCI layout or of a file from `docker save`. `logins` has a user and a password
        for each registry's host. With no `allow` or `network`, steps have the public network.
        """
        api = Api(cls._transport(), url, token)
        order, bundles = await api.transport.offload(lambda: _sources(context, file, dockerfile, image))
        order |= present(name=name, template=source.id if isinstance(source, Snapshot) else source, target=target)
        order |= present(start=start, ready=ready, ready_port=ready_port, ready_path=ready_path)
        order |= present(ready_timeout=ready_timeout, cache=cache, prepare=prepare)
        order |= network_rules(allow, deny, network, secrets, headers) | {"tags": listed(tags)}
        order["arguments"] = dict(arguments or {})
        order["logins"] = {host: {"username": each[0], "password": each[1]} for host, each in (logins or {}).items()}
        order["resources"] = present(vcpu=cpus, memory_mib=memory_mib, disk_mib=disk_mib)
        begun = await _begin(api, order, bundles)
        try:
            ended = await follow(api, begun["id"], on_log)
        except BaseException as error:
            if not isinstance(error, PodbayError):  # the caller has given up on it
                with suppress(PodbayError):
                    await api.call("POST", f"/v1/builds/{begun['id']}:cancel")
            raise
        if ended.state != "ready":
            raise BuildFailed(ended)
        return ended

    @classmethod
    async def get(cls, template: str, *, url: str | None = None, token: str | None = None) -> TemplateInfo:
        return build(TemplateInfo, await Api(cls._transport(), url, token).call("GET", _path(template)))

    @classmethod
    async def list(cls, *, url: str | None = None, token: str | None = None) -> builtins.list[TemplateInfo]:
        return [build(TemplateInfo, each) for each in await Api(cls._transport(), url, token).pages("/v1/templates")]

    @classmethod
    async def tag(cls, template: str, *tags: str, url: str | None = None, token: str | None = None) -> TemplateInfo:
        """Move tags to the release that `template` names."""
        api = Api(cls._transport(), url, token)
        return build(TemplateInfo, await api.call("POST", f"{_path(template)}:tag", {"tags": tags}))

    @classmethod
    async def delete(cls, template: str, *, url: str | None = None, token: str | None = None) -> None:
        """A whole template, one tag or one release. Its sandboxes and snapshots carry on."""
        await Api(cls._transport(), url, token).call("DELETE", _path(template))

    @classmethod
    async def builds(
        cls, name: str | None = None, *, url: str | None = None, token: str | None = None
    ) -> builtins.list[Build]:
        """Newest first."""
        return [build(Build, each) for each in await Api(cls._transport(), url, token).pages("/v1/builds", name=name)]


def _path(template: str) -> str:
    return f"/v1/templates/{segment(template)}"


async def _begin(api: Api, order: Json, bundles: dict[str, Bundle]) -> Json:
    """Files are read only if they have been touched, and sent only if the server does not have them."""
    for field, bundle in bundles.items():
        for name in (lambda: bundle.stamp, bundle.identify):  # noqa: B023
            try:
                if known_as := await api.transport.offload(name):
                    return await api.call("POST", "/v1/builds", order | {field: known_as, "stamp": bundle.stamp})
            except FailedPrecondition as error:
                if error.details.get("reason") != "upload_missing":
                    raise
        uploaded = await api.call("PUT", "/v1/builds/uploads", body=bundle.pack())
        order |= {field: uploaded["id"], "stamp": bundle.stamp}
    return await api.call("POST", "/v1/builds", order)


async def follow(api: Api, build_id: str, on_log: Listener | None) -> Build:
    with closing(await api.events("GET", f"/v1/builds/{segment(build_id)}/events")) as events:
        while (event := await events.expect())["type"] != "end":
            if on_log:
                on_log(event["text"])
        await events.next()
    return build(Build, event["build"])


def _sources(
    context: LocalPath | None, file: LocalPath | None, dockerfile: str | None, image: LocalPath | None
) -> tuple[Json, dict[str, Bundle]]:
    from podbay.client import contexts

    order, bundles = Json(), {}
    if context is not None or file is not None or dockerfile is not None:
        path = None if dockerfile is not None else Path(file) if file else contexts.find_dockerfile(Path(context or ""))
        order["dockerfile"] = text = contexts.read_text(path) if path else dockerfile or ""
        if context is not None and re.search(r"(?im)^\s*(copy|add)\b|--mount", text):
            bundles["context"] = contexts.of_context(Path(context), path)
    if image is not None:
        local, tag = _locate(image)
        order |= present(image=tag)
        bundles |= {"archive": contexts.of_image(local)} if local else {}
    return order, bundles


def _locate(image: LocalPath) -> tuple[Path | None, str | None]:
    """A path and the tag of an image in it, or no path and an image in a registry."""
    text = re.sub(r"^(oci|oci-archive|docker-archive):", "", given := os.fspath(image))
    for cut in [len(text), *(found.start() for found in re.finditer(":", text))]:
        # A project may well have a folder with the name of an image.
        if (
            (path := Path(text[:cut])).is_file()
            or (path / "index.json").is_file()
            or (path / "manifest.json").is_file()
        ) and (text != given or cut == len(text) or (path / "oci-layout").is_file() or path.suffix):
            return path, text[cut + 1 :] or None
    if text != given or not isinstance(image, str) or text.startswith((".", "/", "~")) or text.endswith(".tar"):
        raise InvalidRequest(f"{text} is neither an OCI layout nor a file")
    return None, text
