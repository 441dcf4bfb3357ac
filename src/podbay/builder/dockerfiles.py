"""Carries out a Dockerfile: only the stages that its target needs, one instruction after another."""

from __future__ import annotations

import asyncio
import re
from collections import ChainMap
from collections.abc import Mapping

from podbay.builder import instructions, sources, uploads
from podbay.builder.jobs import Job
from podbay.builder.stages import PATH, Stage
from podbay.dockerfile import words
from podbay.dockerfile.parser import Dockerfile, Instruction
from podbay.errors import InvalidRequest

_PLATFORM = {"PLATFORM": "linux/amd64", "OS": "linux", "ARCH": "amd64", "VARIANT": ""}
_PREDEFINED = {side + name: value for side in ("BUILD", "TARGET") for name, value in _PLATFORM.items()}
_DEEPEST = 100


def find_target(dockerfile: Dockerfile, target: str | None) -> int:
    named = [stage.name for stage in dockerfile.stages]
    if target and target.lower() not in named:
        known = ", ".join(filter(None, named)) or "none"
        raise InvalidRequest(f"the Dockerfile has no stage {target!r}; it has {known}", field="target")
    return named.index(target.lower()) if target else len(named) - 1


class Reading:
    def __init__(self, job: Job, dockerfile: Dockerfile, context: str | None, given: Mapping[str, str]) -> None:
        self._job, self._dockerfile, self._context, self._given = job, dockerfile, context, given
        self._expand = words.Expander(dockerfile.escape)
        self._upload: uploads.Upload | None = None
        self._global = dict(_PREDEFINED)
        self._declared: set[str] = set()
        self._done: dict[int, tuple[Stage, dict[str, str]]] = {}
        self._outside: dict[str, Stage] = {}
        self._under_way: set[int] = set()

    async def build(self, target: int) -> Stage:
        for instruction in self._dockerfile.arguments:
            self._job.doing = _blame(instruction)
            self._declare(instruction, self._global, {})
        stage, _ = await self._stage(target)
        if unused := sorted(self._given.keys() - self._declared):
            self._job.log.say(f"no ARG of the stages that were built takes {', '.join(unused)}")
        return stage

    def _declare(self, instruction: Instruction, arguments: dict[str, str], env: dict[str, str]) -> None:
        for word in words.split(instruction.text, self._dockerfile.escape):
            name, has_default, default = word.partition("=")
            self._declared.add(name)
            if name in self._given:
                arguments[name] = self._given[name]
            elif has_default:
                arguments[name] = self._expand(default, ChainMap(env, arguments, {"PATH": PATH}))
            elif name in self._global:
                arguments[name] = self._global[name]

    async def _stage(self, number: int) -> tuple[Stage, dict[str, str]]:
        """It, and the arguments that it leaves to a stage that starts from it."""
        if number not in self._done:
            if number in self._under_way or len(self._under_way) > _DEEPEST:
                raise InvalidRequest("the stages depend on each other in a circle, or too deeply")
            self._under_way.add(number)
            self._done[number] = await self._perform(number)
            self._under_way.remove(number)
        return self._done[number]

    async def _perform(self, number: int) -> tuple[Stage, dict[str, str]]:
        job, stages = self._job, self._dockerfile.stages
        name, base, start, steps = stages[number]

        def begin(position: int, instruction: Instruction) -> None:
            label = f"{name or number} " if len(stages) > 1 else ""
            title = f"[{label}{position}/{len(steps) + 1}] {instruction.title}"
            job.begin(str(instruction.line), title, _blame(instruction))

        job.doing = _blame(start)
        base = self._expand(base, self._global)
        for _, value in start.flags:
            if not re.fullmatch(r"(linux/)?(amd64|x86_64)(/v\d)?|", platform := self._expand(value, self._global)):
                raise InvalidRequest(f"the platform {platform[:40]} is not supported; sandboxes are linux/amd64")
        earlier = [each.name for each in stages[:number]]
        parent = await self._stage(earlier.index(base.lower())) if base.lower() in earlier else None
        begin(1, start)
        stage, arguments = (parent[0].child(), {**parent[1]}) if parent else (await sources.named(job, base), {})
        scope = instructions.Scope(stage, arguments, self._expand, self._files, self._other)
        for position, instruction in enumerate(steps, 2):
            await asyncio.sleep(0)  # a long run of cached steps never waits
            job.doing = _blame(instruction)
            for other in scope.depends_on(instruction):
                await self._other(other)
            begin(position, instruction)
            if instruction.keyword == "ARG":
                self._declare(instruction, arguments, stage.config.env)
            else:
                await scope.perform(instruction)
        return stage, arguments

    async def _files(self) -> uploads.Upload:
        if self._context is None:
            raise InvalidRequest("the build was given no context to copy from")
        self._upload = self._upload or await uploads.load(self._job, self._context)
        return self._upload

    async def _other(self, reference: str) -> Stage:
        """What `--from` names: a stage, by its name or number, or else anything that `FROM` takes."""
        named = [stage.name for stage in self._dockerfile.stages]
        if reference.lower() in named:
            return (await self._stage(named.index(reference.lower())))[0]
        if re.fullmatch(r"[0-9]{1,4}", reference) and int(reference) < len(named):
            return (await self._stage(int(reference)))[0]
        if reference not in self._outside:
            self._outside[reference] = await sources.named(self._job, reference)
        return self._outside[reference]


def _blame(instruction: Instruction) -> str:
    return f"Dockerfile line {instruction.line}: {instruction.title}"
