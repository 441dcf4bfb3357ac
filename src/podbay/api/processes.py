"""Routes for starting commands and controlling them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, BeforeValidator, Field

from podbay.api import output, paging, views
from podbay.api.context import caller, context, find, using
from podbay.api.fields import KIB, Base64, Body, Duration, Env, GuestPath, UserName, size_of, text_within
from podbay.api.idempotency import Reply
from podbay.api.responses import EVENT_STREAM, Ok, Streamed, documented, event, ok, reply
from podbay.sandboxes.commands import Command

router = APIRouter(prefix="/v1/sandboxes/{sandbox}", tags=["commands"])


def _command_shape(command: object) -> object:
    if not (isinstance(command, str) or (isinstance(command, list) and all(isinstance(each, str) for each in command))):
        raise ValueError("must be a list of strings, or a string for the shell")
    return command


def _command_size(command: list[str] | str) -> list[str] | str:
    words = [command] if isinstance(command, str) else command
    if not 0 < len(words) <= 4096 or not words[0]:
        raise ValueError("must name a program, and have at most 4096 items")
    if sum(map(size_of, words)) > 256 * KIB:
        raise ValueError("must be at most 256 KiB in all")
    return command


class Size(Body):
    cols: int = Field(ge=1, le=65535)
    rows: int = Field(ge=1, le=65535)


class CreateCommand(Body):
    command: Annotated[list[str] | str, BeforeValidator(_command_shape), AfterValidator(_command_size)]
    cwd: GuestPath | None = None
    env: Env | None = None
    timeout: Duration | None = None
    user: UserName | None = None
    stdin: bool | None = None
    pty: Size | None = None
    tag: Annotated[str, text_within(256)] | None = None


class Signal(Body):
    signal: int = Field(ge=1, le=64)


class Input(Body):
    data_base64: Base64 = b""
    close: bool = False


@router.post(
    "/commands",
    status_code=201,
    response_model=views.Process,
    responses=documented(EVENT_STREAM, "The command; with `Accept: text/event-stream`, its events too", 201),
)
async def start_command(request: Request, sandbox: str, body: CreateCommand) -> Response:
    with using(request, sandbox) as box:
        pty = (body.pty.cols, body.pty.rows) if body.pty else None
        command = Command(
            body.command, body.env or {}, body.cwd, body.user, body.timeout, bool(body.stdin), pty, body.tag
        )

        async def start() -> Reply:
            return {"id": (await box.commands.start(command)).record.id}

        process = box.commands.get((await context(request).idempotency.once(request, body, start))["id"])
    handle = views.process(process.record, context(request).tokens, caller(request).id) | {"state": "pending"}
    if EVENT_STREAM not in request.headers.get("accept", ""):
        return reply(handle, 201)
    events = output.events(box, process, output.last_event_id(request))
    return Streamed(output.server_sent(events, event("command", command=handle)), EVENT_STREAM, 201)


@router.get("/processes", response_model=paging.Page[views.Process])
async def list_processes(
    request: Request,
    sandbox: str,
    limit: paging.Limit = 0,
    cursor: paging.Cursor = None,
    everything: Annotated[bool, Query(alias="all", description="Include those that have ended")] = False,
    newest: bool = False,
) -> Response:
    """Oldest first, unless `newest` is set."""
    commands = find(request, sandbox).commands
    found = paging.page(
        limit,
        cursor,
        lambda key, count: commands.list(
            running=not everything, after=key[1] if key else "", limit=count, newest=newest
        ),
        lambda record: (0, record.id),
        lambda record: views.process(record, context(request).tokens, caller(request).id),
    )
    return reply(found)


@router.get("/processes/{process}", response_model=views.Process)
async def get_process(request: Request, sandbox: str, process: str) -> Response:
    record = find(request, sandbox).commands.get(process).record
    return reply(views.process(record, context(request).tokens, caller(request).id))


@router.get("/processes/{process}/events", response_class=Response, responses=documented(EVENT_STREAM, "Its events"))
async def process_events(request: Request, sandbox: str, process: str, follow: bool = True) -> Response:
    """From the start, or from after `Last-Event-ID`. Without `follow`, only what there is so far."""
    box = find(request, sandbox)
    events = output.events(box, box.commands.get(process), output.last_event_id(request), follow)
    return Streamed(output.server_sent(events), EVENT_STREAM)


@router.post("/processes/{process}:kill", response_model=Ok)
async def kill_process(request: Request, sandbox: str, process: str) -> Response:
    """End the command and all its descendants."""
    return await signal_process(request, sandbox, process, Signal(signal=9))


@router.post("/processes/{process}:signal", response_model=Ok)
async def signal_process(request: Request, sandbox: str, process: str, body: Signal) -> Response:
    with using(request, sandbox) as box:
        await box.commands.signal(process, body.signal)
    return ok()


@router.post("/processes/{process}:input", response_model=Ok)
async def write_to_process(request: Request, sandbox: str, process: str, body: Input) -> Response:
    """Write to its standard input or terminal. With `close`, the input ends after these bytes."""
    with using(request, sandbox) as box:
        await box.commands.write(process, body.data_base64, close=body.close)
    return ok()


@router.post("/processes/{process}:resize", response_model=Ok)
async def resize_terminal(request: Request, sandbox: str, process: str, body: Size) -> Response:
    with using(request, sandbox) as box:
        await box.commands.resize(process, body.cols, body.rows)
    return ok()
