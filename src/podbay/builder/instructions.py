"""What each instruction of a Dockerfile does to its stage."""

from __future__ import annotations

import posixpath
from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from podbay.builder.parcels import Parcel
from podbay.builder.stages import PATH, Input, Stage, given
from podbay.builder.uploads import Upload
from podbay.dockerfile import patterns, words
from podbay.dockerfile.parser import Instruction, as_array, mount_options
from podbay.errors import InvalidRequest
from podbay.gateway import placeholder


@dataclass
class Scope:
    stage: Stage
    arguments: dict[str, str]
    expander: words.Expander
    files: Callable[[], Awaitable[Upload]]
    other: Callable[[str], Awaitable[Stage]]
    has_cmd: bool = False

    def expand(self, text: str, *, quotes: bool = True) -> str:
        return self.expander(text, ChainMap(self.stage.config.env, self.arguments, {"PATH": PATH}), quotes=quotes)

    def flags(self, instruction: Instruction, wanted: str) -> list[str]:
        return [self.expand(value) for name, value in instruction.flags if name == wanted]

    def flag(self, instruction: Instruction, wanted: str) -> str | None:
        return next(reversed(self.flags(instruction, wanted)), None)

    def depends_on(self, instruction: Instruction) -> list[str]:
        mounts = [mount_options(each) for each in self.flags(instruction, "mount")]
        bound = [each["from"] for each in mounts if "from" in each and each["type"].lower() == "bind"]
        return [*self.flags(instruction, "from"), *bound]

    def command(self, text: str) -> list[str]:
        return [*self.stage.config.shell, text] if (array := as_array(text)) is None else array

    async def perform(self, instruction: Instruction) -> None:
        stage, text = self.stage, instruction.text
        match instruction.keyword:
            case "RUN":
                await self._run(instruction)
            case "COPY" | "ADD":
                await self._copy(instruction)
            case "ENV":
                parts = words.split(text, self.expander.escape)
                pairs = [each.split("=", 1) for each in parts] if "=" in parts[0] else [text.split(None, 1)]
                stage.configure(env=stage.config.env | {self.expand(name): self.expand(value) for name, value in pairs})
            case "USER":
                stage.configure(user=self.expand(text) or None)
            case "WORKDIR":
                await stage.enter(self.expand(text))
            case "SHELL":
                stage.configure(shell=instruction.array)
            case "CMD":
                stage.configure(cmd=self.command(text))
                self.has_cmd = True
            case "ENTRYPOINT":  # it drops a CMD that was meant for the base image's
                stage.configure(entrypoint=self.command(text), cmd=stage.config.cmd if self.has_cmd else [])
            case "HEALTHCHECK":
                kind, check = [*text.split(None, 1), ""][:2]
                if kind.upper() != ("CMD" if check else "NONE"):
                    raise InvalidRequest("write it as HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE")
                stage.configure(health=self.command(check) if check else None)

    async def _run(self, instruction: Instruction) -> None:
        text, script, heredocs = instruction.text, None, instruction.heredocs
        if len(heredocs) == 1 and len(text.replace("<<", "<< ").replace("<< -", "<< ").split()) == 2:
            text = heredocs[0].contents
            script = text if text.startswith("#!") else None
        else:
            text += "".join(f"\n{each.text}{each.name}" for each in heredocs)
        network = (self.flag(instruction, "network") or "default").lower()
        if network not in ("default", "host", "none"):
            raise InvalidRequest(f"--network={network[:40]} is not supported")
        mounts, arguments = [], dict(self.arguments)
        for options in map(mount_options, self.flags(instruction, "mount")):
            mounts += await self._mount(options, arguments)
        await self.stage.run(
            [*self.stage.config.shell, text] if heredocs else self.command(text),
            workdir=self.stage.config.workdir or "/",
            arguments=arguments,
            mounts=mounts,
            script=script,
            offline=network == "none",
        )

    async def _mount(self, options: dict[str, str], env: dict[str, str]) -> list[Input]:
        kind, target = options["type"].lower(), options.get("target")
        try:
            mode = int(options.get("mode", {"secret": "400", "tmpfs": "1777"}.get(kind, "755")), 8)
            rights = {"mode": mode, "uid": int(options.get("uid", 0)), "gid": int(options.get("gid", 0))}
        except ValueError:
            raise InvalidRequest("a mount's mode, uid and gid are numbers") from None
        if kind == "secret":
            name = options.get("id") or options.get("source") or posixpath.basename(target or "")
            if name not in self.stage.job.wishes.access.secrets:
                if options.get("required", "false").lower() != "false":
                    raise InvalidRequest(
                        f"it needs a secret: store one with `podbay secret set`, and add --secret {name}"
                    )
                return []
            env |= {options["env"]: placeholder(name)} if "env" in options else {}
            wanted = target or "env" not in options
            return [given(target=target or f"/run/secrets/{name}", text=placeholder(name), **rights)] * bool(wanted)
        if not target:
            raise InvalidRequest("a mount needs a target")
        if kind == "bind" and "from" in options:
            return [(await self.other(options["from"])).as_input(source=options.get("source", "/"), target=target)]
        if kind == "bind":
            parcel, upload, source = Parcel(), await self.files(), options.get("source", ".")
            if not (entry := upload.context.find(source)):
                raise _absent(source)
            parcel.add("", upload, entry)
            return [parcel.as_input(target=target)]
        if "from" in options:
            raise InvalidRequest(f"from= in a {kind} mount is not supported")
        return [given(target=target, **rights, **({"cache": options.get("id", target)} if kind == "cache" else {}))]

    async def _copy(self, instruction: Instruction) -> None:
        *names, destination = instruction.array or words.split(
            instruction.text.replace("<< ", "<<"), self.expander.escape
        )
        parents = self.flag(instruction, "parents") not in (None, "false")
        if (other := self.flag(instruction, "from")) is None:
            source = (await self._gather(instruction, names, parents)).as_input(
                checksum=self.flag(instruction, "checksum")
            )
        elif self.flags(instruction, "exclude"):
            raise InvalidRequest("--exclude together with --from is not supported")
        else:
            source = (await self.other(other)).as_input(sources=[*map(self.expand, names)], parents=parents, extract=[])
        await self.stage.copy(
            source,
            self.expand(destination),
            workdir=self.stage.config.workdir or "/",
            owner=self.flag(instruction, "chown"),
            mode=self.flag(instruction, "chmod"),
        )

    async def _gather(self, instruction: Instruction, names: list[str], parents: bool) -> Parcel:
        parcel, heredocs, adds = Parcel(), [*instruction.heredocs], instruction.keyword == "ADD"
        without = patterns.Ignored(self.flags(instruction, "exclude"))
        for word in names:
            if heredocs and word.startswith("<<"):
                heredoc = heredocs.pop(0)
                text = self.expand(heredoc.contents, quotes=False) if heredoc.expands else heredoc.contents
                parcel.add_text(posixpath.basename(heredoc.name), text)
            elif (source := self.expand(word)).startswith(("http://", "https://")):
                if not adds:
                    raise InvalidRequest("only ADD takes a URL")
                parcel.add_url(posixpath.basename(unquote(urlsplit(source).path)) or "download", source)
            else:
                upload = await self.files()
                if not (paths := upload.context.matches(source)) and not patterns.is_wild(source):
                    raise _absent(source)
                for path in paths:
                    entry = upload.context.find(path) or upload.context.find(path, follow=False)
                    if entry and not (entry.kind != "folder" and posixpath.basename(path) in without):
                        name = _with_parents(source, path) if parents else posixpath.basename(path)
                        parcel.add(name, upload, entry, unpack=adds, without=without)
        return parcel


def _with_parents(source: str, path: str) -> str:
    """Those after a `/./` in the source, or else all of them."""
    skipped = patterns.clean(source.partition("/./")[0]).count("/") + 1 if "/./" in source else 0
    return "/" + "/".join(path.split("/")[skipped:])


def _absent(source: str) -> InvalidRequest:
    return InvalidRequest(f"the context has no {source[:200]}, or its .dockerignore leaves that out")
