"""The installation that is checked: its settings, its authority and its images. Only a first use adds to it."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from podbay import gateway, settings
from podbay import home as state
from podbay.machine.builds import Report
from podbay.machine.driver import Shape
from podbay.templates.catalog import Catalog
from podbay.templates.origins import Origin

_REPORT_SECONDS = 5


@dataclass(frozen=True)
class Installation:
    home: Path
    settings: settings.Settings
    rules: gateway.Settings
    authority: gateway.Authority
    origin: Origin
    """The base template, booted and saved."""


async def prepare(home: Path, report: Report) -> Installation:
    """Build what is missing, as a first sandbox would. This is the only step that may use the network."""
    state.create(str(home))
    chosen = settings.load(home)
    rules, authority = chosen.gateway.for_gateway(home), gateway.Authority.load_or_create(home / "authority.pem")
    catalog = Catalog((home / "images").resolve(), chosen, False, gateway.guest_roots(rules, authority))
    try:
        origin, started = asyncio.create_task(catalog.origin("base", Shape())), time.monotonic()
        while not (await asyncio.wait([origin], timeout=_REPORT_SECONDS))[0]:
            steps = "; ".join(f"{title}: {step}" for title, step in catalog.jobs.progress.items())
            report(f"[{time.monotonic() - started:3.0f} s] preparing the base template. {steps}")
        return Installation(home, chosen, rules, authority, origin.result())
    finally:
        await catalog.close()
