"""Routes for building templates."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, Field, model_validator
from typing_extensions import TypedDict

from podbay.api import paging
from podbay.api.context import context, require_scope, tenant
from podbay.api.fields import KIB, Body, Duration, Time, table_within, text_within, timestamp
from podbay.api.idempotency import Reply
from podbay.api.network import Rules
from podbay.api.output import last_event_id
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply, takes
from podbay.api.sandboxes import Resources
from podbay.api.scopes import Scope
from podbay.builder import dockerfiles, oci, sources, uploads
from podbay.builder.jobs import Job, Wishes
from podbay.builder.service import Recipe
from podbay.builder.stages import Stage
from podbay.dockerfile import parser
from podbay.errors import InvalidRequest
from podbay.store.templates import BuildRecord
from podbay.templates import images

router = APIRouter(prefix="/v1/builds", tags=["templates"])

Short = Annotated[str, text_within(1024)]
Script = Annotated[str, text_within(64 * KIB)]
Command = (
    Script | Annotated[list[Annotated[images.Text, Field(max_length=64 * KIB)]], Field(min_length=1, max_length=256)]
)


class Login(Body):
    username: Short
    password: Annotated[str, text_within(16 * KIB)] = Field(repr=False)


class CreateBuild(Rules):
    """Give one of `dockerfile`, `image`, `archive` and `template`. With no `allow`, it has the public network."""

    name: Annotated[str, text_within(384)] = Field(description="NAME or NAME:TAG")
    tags: Annotated[list[Short], Field(max_length=100)] = Field([])
    dockerfile: Annotated[str, Field(max_length=1024 * KIB)] | None = None
    context: Short | None = Field(None, description="The upload that the Dockerfile copies from")
    arguments: Annotated[dict[str, str], AfterValidator(table_within(256, 64 * KIB, 256 * KIB))] = Field({})
    target: Short | None = None
    image: Short | None = Field(None, description="In a registry; or with `archive`, one of the images in that")
    archive: Short | None = Field(None, description="The upload of an OCI layout, or of a file from `docker save`")
    stamp: str | None = Field(None, pattern="^stamp-[0-9a-f]{64}$", description="Becomes another id of that upload")
    template: Short | None = Field(None, description="A template or a snapshot")
    logins: Annotated[dict[Short, Login], Field(max_length=64)] = Field({}, description="By registry; never stored")
    start: Command | Literal[True] | None = Field(None, description="`true` is the image's ENTRYPOINT and CMD")
    ready: Command | None = None
    ready_port: int | None = Field(None, ge=1, le=65535)
    ready_path: str | None = Field(None, pattern=r"^/[!-~]{0,2000}$")
    ready_timeout: Duration = 300
    resources: Resources | None = None
    cache: bool = True
    prepare: bool = Field(True, description="If false, one with no start command is first booted when it is used")

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if sum(each is not None for each in (self.dockerfile, self.archive or self.image, self.template)) != 1:
            raise ValueError("give one of dockerfile, image, archive and template")
        if self.dockerfile is None and (self.context or self.arguments or self.target):
            raise ValueError("context, arguments and target are for a dockerfile")
        if (self.ready and self.ready_port) or (self.ready_path and not self.ready_port):
            raise ValueError("give ready, or ready_port with or without ready_path")
        if (self.ready or self.ready_port) and not self.start:
            raise ValueError("a readiness check needs a start command")
        return self


class Build(TypedDict):
    id: str
    name: str
    tags: list[str]
    state: str
    digest: str | None
    failure: dict[str, str] | None
    created_at: Time
    finished_at: Time | None


class Uploaded(TypedDict):
    id: str


def _view(record: BuildRecord) -> Build:
    return Build(
        id=record.id,
        name=record.name,
        tags=record.tags,
        state=record.state,
        digest=record.digest,
        failure=record.failure,
        created_at=timestamp(record.created_at),
        finished_at=timestamp(record.finished_at) if record.finished_at else None,
    )


def _recipe(wanted: CreateBuild) -> Recipe:
    """Whatever can be refused before the build begins is refused here."""
    dockerfile = None if wanted.dockerfile is None else parser.parse(wanted.dockerfile)
    target = dockerfiles.find_target(dockerfile, wanted.target) if dockerfile else 0
    if wanted.image and not wanted.archive:
        oci.parse_name(wanted.image)

    async def source(job: Job) -> Stage:
        if dockerfile:
            return await dockerfiles.Reading(job, dockerfile, wanted.context, wanted.arguments).build(target)
        job.begin("base", f"FROM {wanted.template or wanted.image or 'the archive'}")
        if wanted.archive:
            return await sources.uploaded(job, wanted.archive, wanted.image)
        return await (sources.pulled(job, wanted.image) if wanted.image else sources.local(job, wanted.template or ""))

    async def recipe(job: Job) -> Stage:
        stage = await source(job)
        if wanted.start:
            job.doing = "the start command"
            stage.configure(start=_start(wanted, stage.config))
        return stage

    return recipe


def _start(wanted: CreateBuild, config: images.Config) -> images.Start:
    command = wanted.start if isinstance(wanted.start, str | list) else [*config.entrypoint, *config.cmd]
    if not command:
        raise InvalidRequest("the image has no ENTRYPOINT or CMD")
    check = wanted.ready or (config.health if wanted.start is True and not wanted.ready_port else None)
    ready = images.Ready(command=check, port=wanted.ready_port, path=wanted.ready_path)
    return images.Start(command=command, ready=ready if check or ready.port else None, timeout=wanted.ready_timeout)


@router.put("/uploads", response_model=Uploaded, openapi_extra=takes("application/x-tar"))
async def upload_for_build(request: Request) -> Response:
    """A tar archive, which may be compressed with gzip or zstd. The same files always get the same id."""
    builder = context(request).builder
    return reply(Uploaded(id=await uploads.receive(builder.fleet, builder.cache, tenant(request), request.stream())))


@router.post("", status_code=202, response_model=Build)
async def create_build(request: Request, body: CreateBuild) -> Response:
    """Answers when the build has begun. An upload that the server does not have is a 412."""
    builder, owner = context(request).builder, tenant(request)
    if body.secrets:  # as attaching one to a sandbox does
        require_scope(request, Scope.WRITE)

    async def create() -> Reply:
        size = (body.resources or Resources()).asked()
        record, recipe = builder.draft(owner, body.name, body.tags, size), _recipe(body)
        is_open = not (body.allow or body.network or body.network_policy)
        access = (body.model_copy(update={"network": "public"}) if is_open else body).access(
            builder.fleet.network, owner
        )
        for name in filter(None, (body.context, body.archive)):
            files = uploads.require(builder.cache, owner, name)
            if body.stamp not in (None, name):
                await builder.cache.put(owner, uploads.key(body.stamp or ""), files=files)
        logins = {host: (login.username, login.password) for host, login in body.logins.items()}
        builder.start(record, Wishes(access, logins, body.cache, body.prepare), recipe)
        return {**_view(record)}

    return reply(await context(request).idempotency.once(request, body, create), 202)


@router.get("", response_model=paging.Page[Build])
async def list_builds(
    request: Request, limit: paging.Limit = 0, cursor: paging.Cursor = None, name: str | None = None
) -> Response:
    """Newest first."""
    ledger, wanted = context(request).builder.ledger, {"tenant": tenant(request)} | ({"name": name} if name else {})
    found = paging.page(
        limit,
        cursor,
        lambda key, count: ledger.builds(before=key, limit=count, **wanted),
        lambda record: (record.created_at, record.id),
        _view,
    )
    return reply(found)


@router.get("/{build}", response_model=Build)
async def get_build(request: Request, build: str) -> Response:
    return reply(_view(context(request).builder.get(tenant(request), build)))


@router.get("/{build}/events", response_class=Response, responses=documented(EVENT_STREAM, "`log`, then `end`"))
async def follow_build(request: Request, build: str) -> Response:
    builder, owner = context(request).builder, tenant(request)
    log, after = builder.log_of(builder.get(owner, build)), last_event_id(request) or 0

    async def events() -> AsyncGenerator[bytes]:
        position = after
        yield b": following\n\n"
        async for lines in log.follow(position):
            numbered = enumerate(lines, position + 1)
            yield b"".join(
                event("log", n, time=timestamp(at), step=step, text=text) for n, (at, step, text) in numbered
            )
            position += len(lines)
        yield event("end", build=_view(builder.get(owner, build)))

    return Streamed(events(), EVENT_STREAM)


@router.post("/{build}:cancel", response_model=Ok)
async def cancel_build(request: Request, build: str) -> Response:
    """Answers when it has stopped. The steps that it finished stay cached."""
    builder = context(request).builder
    await builder.cancel(builder.get(tenant(request), build))
    return ok()
