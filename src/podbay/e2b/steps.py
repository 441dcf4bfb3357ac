"""E2B's five kinds of step, carried out by the one builder."""

from __future__ import annotations

import asyncio
import itertools
import posixpath
import re
import shlex
from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field

from podbay.api.fields import KIB, text_within
from podbay.builder import sources, uploads
from podbay.builder.jobs import Job
from podbay.builder.parcels import Parcel
from podbay.builder.publishing import FINISHING
from podbay.builder.stages import PATH, Stage
from podbay.builder.workshop import StepFailed
from podbay.dockerfile import patterns, words
from podbay.e2b import views
from podbay.e2b.messages import Message
from podbay.e2b.views import DEFAULT_USER
from podbay.errors import InvalidRequest
from podbay.templates.images import Ready, Start, Text

# What E2B's clients start from by default. Its place here is taken by `base`.
_BASE_IMAGES = ("e2bdev/base", "e2bdev/base:latest")
_LOGIN_SHELL = ["/bin/sh", "-c", '[ -x /bin/bash ] && exec /bin/bash -l -c "$0"; exec /bin/sh -l -c "$0"']
# E2B's images have these whatever they start from, and its clients' helpers count on them.
_PROVISION = """
for program in bash sudo curl ss pgrep git; do command -v $program >/dev/null || lacking=1; done
[ -n "$lacking" ] || exit 0
echo "installing those of bash, sudo, curl, ss, pgrep and git that the image lacks"
common="bash sudo curl ca-certificates git"
if command -v apt-get >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update && apt-get -qq install --no-install-recommends $common iproute2 procps
elif command -v apk >/dev/null; then apk add -q --no-cache $common iproute2 procps
elif command -v dnf >/dev/null; then dnf -q -y --allowerasing install $common iproute procps-ng
else echo "it has no apt-get, apk or dnf, so they stay missing"; fi
"""

Word = Annotated[Text, Field(max_length=128 * KIB)]


class _Step(Message):
    type: Literal["RUN", "COPY", "ENV", "WORKDIR", "USER"]
    args: list[Word] = Field(min_length=1, max_length=2048)
    files_hash: Annotated[str, text_within(256)] | None = None
    force: bool | None = None


class _Registry(Message):
    type: Literal["registry", "gcp", "aws"]
    username: str = ""
    password: str = Field("", repr=False)
    service_account_json: str = Field("", repr=False)


class Trigger(Message):
    from_image: str | None = None
    from_template: str | None = None
    from_image_registry: _Registry | None = None
    force: bool | None = None
    steps: list[_Step] = Field([], max_length=2000)
    start_cmd: Word | None = None
    ready_cmd: Word | None = None


async def recipe(job: Job, wanted: Trigger) -> Stage:
    job.begin("base", f"FROM {wanted.from_image or wanted.from_template}")
    if wanted.from_image and wanted.from_image not in _BASE_IMAGES:
        stage = await sources.pulled(job, wanted.from_image)
        await stage.step("account", reusable=True, name=DEFAULT_USER, sudo=True)
        try:
            await stage.run(["/bin/sh", "-c", _PROVISION], workdir="/", user="root", reusable=True)
        except StepFailed as error:
            job.log.say(f"  going on without E2B's usual programs: {error.message}")
        stage.configure(user=DEFAULT_USER)
    else:
        stage = await sources.local(job, views.template(wanted.from_template or "base"))
        stage.configure(user=views.default_user(stage.config))
    expand = words.Expander()
    for number, step in enumerate(wanted.steps, 1):
        title = f"[{number}/{len(wanted.steps)}] {step.type} {' '.join(' '.join(step.args).split())[:200]}"
        job.begin(str(number), title, f"failed to run command '{step.args[0][:2000]}'" if step.type == "RUN" else None)
        stage.use_cache &= not step.force
        await _perform(stage, step, expand)
    if wanted.start_cmd or wanted.ready_cmd:
        job.log.step = FINISHING
        ready = check(wanted.ready_cmd) if wanted.ready_cmd else None
        stage.configure(start=Start(command=[*_LOGIN_SHELL, wanted.start_cmd or "true"], ready=ready))
    return stage


async def _perform(stage: Stage, step: _Step, expand: words.Expander) -> None:
    first, second, third, fourth = [*step.args, "", "", ""][:4]
    match step.type:
        case "RUN":
            try:
                await stage.run([*_LOGIN_SHELL, _keeping_path(stage, first)], workdir=stage.config.workdir, user=second)
            except StepFailed as error:
                unknown = error.message.startswith("the sandbox has no user")
                # Programs look for these words.
                cause = f"unauthenticated: invalid username: '{second or stage.config.user}'" if unknown else error
                raise StepFailed(f"command failed: {cause}") from None
        case "COPY":
            upload, parcel = await uploads.load(stage.job, f"e2b-{step.files_hash}"), Parcel()
            # The client has applied any wildcards, and what they matched is copied as it lies below them.
            fixed = "/".join(itertools.takewhile(lambda part: not _is_wild(part), patterns.clean(first).split("/")))
            if not (entry := upload.context.find(patterns.clean(first), follow=False) or upload.context.find(fixed)):
                raise InvalidRequest(f"the upload has no {first[:200]}")
            parcel.add(posixpath.basename(entry.path), upload, entry)
            owner, workdir = third or stage.config.user, stage.config.workdir
            await stage.copy(parcel.as_input(), second, workdir=workdir, owner=owner, mode=fourth or None)
        case "ENV":
            if len(step.args) % 2:
                raise InvalidRequest("ENV takes names and values in pairs")
            for name, value in zip(step.args[::2], step.args[1::2], strict=True):
                value = expand(value.replace("\\", "\\\\"), {"PATH": PATH} | stage.config.env, quotes=False)
                stage.configure(env=stage.config.env | {name: value})
                await asyncio.sleep(0)
        case "WORKDIR":
            await stage.enter(first)
        case "USER":
            if first != "root" and re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", first, re.ASCII):
                await stage.step("account", name=first, sudo=second == "true")
            stage.configure(user=first)


def _is_wild(part: str) -> bool:
    return patterns.is_wild(part) or "{" in part


def _keeping_path(stage: Stage, command: str) -> str:
    """A login shell's /etc/profile replaces the image's PATH."""
    path = stage.config.env.get("PATH")
    return f"export PATH={shlex.quote(path)}; {command}" if path else command


def check(command: str) -> Ready:
    """The clients' own checks of a port and a URL need no program in the image."""
    with suppress(ValueError):
        if found := re.fullmatch(r'\[ -n "\$\(ss -Htuln sport = :(\d+)\)" \]|ss -tuln \| grep :(\d+)', command):
            return Ready(port=int(found[1] or found[2]))
        found = re.fullmatch(
            r"""curl -s -o /dev/null -w "%\{http_code\}" '?([^\s']+)'? \| grep -q "(\d{3})\"""", command
        )
        if (
            found
            and (url := urlsplit(found[1])).scheme == "http"
            and url.hostname in ("localhost", "127.0.0.1", "0.0.0.0")
        ):
            path = (url.path or "/") + (url.query and f"?{url.query}")
            return Ready(port=url.port or 80, path=path, status=int(found[2]))
    return Ready(command=[*_LOGIN_SHELL, command])
