"""A stack of layers with its configuration, and the steps that add to it."""

from __future__ import annotations

import posixpath
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from podbay.builder.jobs import Job
from podbay.builder.workshop import Workshop
from podbay.errors import InvalidRequest
from podbay.gateway import trust_environment, trust_files
from podbay.templates import images
from podbay.templates.cache import key_of
from podbay.templates.images import MOST_LAYERS, Config, Stretch
from podbay.templates.origins import BUNDLE
from podbay.wire import Json

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MOST_VARIABLES = 1024


class Input(NamedTuple):
    """Something that a step reads, beside the layers below it."""

    facts: object
    """All that tells it from another, for the cache."""
    lay: Callable[[Workshop], Awaitable[Json]]
    """Hands it to the worker, and gives the fields that say where it is."""


def given(**fields: object) -> Input:
    async def lay(workshop: Workshop) -> Json:
        return fields

    return Input(fields, lay)


class Stage:
    def __init__(self, job: Job, config: Config | None = None, layers: Sequence[Stretch] = (), key: str = "") -> None:
        self.job, self.config, self.layers = job, config or Config(), [*layers]
        self.key = key
        """Stands for its layers, and all the steps that led to them."""
        self.use_cache = job.wishes.use_cache

    @classmethod
    def of_image(cls, job: Job, image: Path, name: str) -> Stage:
        job.scope.enter_context(job.fleet.catalog.pin(f"sha256:{image.parent.name}"))
        config = job.fleet.catalog.config_of(name, image).model_copy(update={"layered": True})
        return cls(job, config, images.read(image)[1], image.parent.name)

    def child(self) -> Stage:
        return Stage(self.job, self.config, self.layers, self.key)

    def configure(self, **changes: object) -> None:
        try:
            self.config = Config.model_validate(dict(self.config) | changes)
        except ValidationError as error:
            raise InvalidRequest(f"that is not a valid {error.errors()[0]['loc'][0]}") from None
        if len(self.config.env) > _MOST_VARIABLES:
            raise InvalidRequest(f"a template has at most {_MOST_VARIABLES} variables")

    def as_input(self, **fields: object) -> Input:
        layers = [*self.layers]

        async def lay(workshop: Workshop) -> Json:
            return {"stage": await workshop.stack(layers), **fields}

        return Input([self.key, fields], lay)

    async def step(self, op: str, source: Input | None = None, *, reusable: bool = False, **request: object) -> None:
        """Add the layer that the worker's `op` makes. One that is `reusable` is taken from the cache in any case."""
        job, source = self.job, source or given()
        key = key_of(self.key, op, request, source.facts)
        if (record := job.recall(key)) and (self.use_cache or reusable):
            if not reusable:
                job.log.say("  cached")
        else:
            if len(self.layers) >= MOST_LAYERS:
                raise InvalidRequest(f"a template has at most {MOST_LAYERS} layers")
            workshop, target = await job.workshop(self), job.cache.new_file()
            request |= {"op": op, "layers": await workshop.stack(self.layers), **await source.lay(workshop)}
            record = await job.cache.put(job.tenant, key, files=[target] * await workshop.perform(request, target))
        self.key = key_of(key, record.files)
        self.layers += [Stretch(path := job.cache.folder / name, 0, path.stat().st_size) for name in record.files]

    async def run(
        self,
        argv: Sequence[str],
        *,
        workdir: str | None,
        user: str | None = None,
        arguments: Mapping[str, str] | None = None,
        mounts: Sequence[Input] = (),
        script: str | None = None,
        offline: bool = False,
        reusable: bool = False,
    ) -> None:
        """With no `workdir` it runs in its user's home. A `script` is run as a file, in place of `argv`."""
        own = {"PATH": PATH} | ({"LANG": "C.UTF-8"} if self.config.recipe else {})
        own |= {**(arguments or {}), **self.config.env}

        async def lay(workshop: Workshop) -> Json:
            env = trust_environment(BUNDLE) | workshop.sandbox.env | own
            laid = [await each.lay(workshop) for each in mounts]
            return {"env": env, "mounts": laid, "trust": [*trust_files(BUNDLE, "")]}

        source = Input([own, [each.facts for each in mounts]], lay)
        user = user or self.config.user
        request = {"argv": argv, "user": user, "workdir": workdir, "script": script, "offline": offline}
        await self.step("run", source, reusable=reusable, **request)

    async def copy(
        self, source: Input, destination: str, *, workdir: str | None, owner: str | None, mode: str | None
    ) -> None:
        request = {"workdir": workdir, "user": None if workdir else self.config.user, "owner": owner, "mode": mode}
        await self.step("copy", source, reusable=False, destination=destination, **request)

    async def enter(self, path: str) -> None:
        """`WORKDIR`. The folders that it makes belong to the current user."""
        path = posixpath.normpath("/" + posixpath.join(self.config.workdir or "/", path).lstrip("/"))
        self.configure(workdir=path)
        if path != "/":
            await self.step("folder", path=path, user=self.config.user)
