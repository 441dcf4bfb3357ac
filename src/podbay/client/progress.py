"""Prepares a template, and shows on standard error what that is doing."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from podbay.client.api import Api, Json, segment

_QUIET_SECONDS = 0.5
_LINE_EVERY = 5


async def prepare(api: Api, template: str, resources: Json, *, update: bool = False) -> Json:
    described = await api.call("GET", f"/v1/templates/{segment(template)}")
    if not described["prepared"]:
        print(
            f"podbay: preparing the {described['name']} template. This happens once, and takes a minute or two",
            file=sys.stderr,
        )
    events = await api.events(
        "POST", f"/v1/templates/{segment(template)}:prepare", {"resources": resources, "update": update}
    )
    with closing(events), _display() as show:
        while (event := await events.expect())["type"] == "progress":
            show(event["steps"])
        await events.next()
    if not described["prepared"] and event["runtime"] == "qemu-emulated":
        print(
            "podbay: sandboxes here are emulated, so computing in them is about ten times slower than with KVM. "
            f"The reason: {event['runtime_reason']}",
            file=sys.stderr,
        )
    return event


@contextmanager
def _display() -> Iterator[Callable[[dict[str, str]], None]]:
    """A live line on a terminal, and a line now and then in a log."""
    started = time.monotonic()
    due, status = started + _QUIET_SECONDS, None

    def show(steps: dict[str, str]) -> None:
        nonlocal due, status
        now = time.monotonic()
        text = f"[{now - started:3.0f} s] " + "; ".join(f"{title}: {step}" for title, step in steps.items())
        if steps and sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            status = status or stack.enter_context(Console(stderr=True).status(""))
            status.update(Text(text, no_wrap=True, overflow="ellipsis"))
        elif steps and now >= due:
            due = now + _LINE_EVERY
            print(f"podbay: {text}", file=sys.stderr)

    with ExitStack() as stack:
        yield show
