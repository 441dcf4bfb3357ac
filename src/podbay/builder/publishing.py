"""From a finished stage to a release: its image, its saved machine and its tags."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from podbay.builder.jobs import Job
from podbay.builder.stages import Stage
from podbay.builder.workshop import require_room
from podbay.ids import random_id
from podbay.machine import builds
from podbay.machine.threads import in_thread
from podbay.machine.vm import Vm
from podbay.sandboxes.capacity import Claim
from podbay.sandboxes.fleet import Fleet
from podbay.store.records import SandboxRecord
from podbay.store.templates import ReleaseRecord
from podbay.templates import images, starting
from podbay.templates.cache import key_of
from podbay.templates.origins import Starter

FINISHING = "finalize"


def starter(fleet: Fleet, release: ReleaseRecord, listener: starting.Listener) -> Starter:
    """A start command has its build's rules and secrets, at whatever size and time the template is saved."""

    @asynccontextmanager
    async def connect(vm: Vm) -> AsyncIterator[dict[str, str]]:
        blank = dict.fromkeys(("state", "template", "template_digest", "runtime", "base"), "")
        zero = dict.fromkeys(("vcpu", "memory_mib", "disk_mib", "created_at", "updated_at"), 0)
        fields = {**blank, **zero, **release.access, "name": None, "env": {}, "metadata": {}, "ephemeral": True}
        record = SandboxRecord(id=random_id("sbx"), tenant=release.tenant, **fields)
        try:
            fleet.network.attach(record.id, vm)
            await fleet.network.enforce(record)
            yield fleet.network.placeholders(record)
        finally:
            fleet.network.detach(record.id)

    return Starter(release.tenant, connect, listener)


async def publish(job: Job, stage: Stage) -> None:
    fleet, record, catalog = job.fleet, job.record, job.fleet.catalog
    job.begin(FINISHING, f"saving {record.name}")
    stage.configure(shape=replace(stage.config.shape, **record.size))
    if (start := stage.config.start) and not job.wishes.use_cache:
        stage.configure(start=start.model_copy(update={"nonce": os.urandom(8).hex()}))
    config, layers = stage.config, stage.layers
    if not (known := job.recall(key := key_of("digest", stage.key, images.header(config, layers).decode()))):
        known = await job.cache.put(job.tenant, key, await in_thread(images.digest, config, layers))
    digest, size = known.value, sum(layer.size for layer in layers)
    job.scope.enter_context(catalog.pin(digest))
    access = job.wishes.access.as_columns()
    release = ReleaseRecord(job.tenant, record.name, digest, record.id, access, job.used, size, time.time())

    async def assemble(folder: Path) -> None:
        require_room(fleet, size)
        await in_thread(images.write, folder / "image", config, layers)

    if not catalog.image(digest).exists():
        catalog.releases.announce(release)
        await builds.once(catalog.image(digest).parent, assemble)
    if job.wishes.prepare or start:
        release.machine = await _boot(job, release, config)
    ended = replace(record, state="ready", digest=digest, size=vars(config.shape), finished_at=time.time())
    catalog.releases.publish(release, ended)
    record.state = ended.state
    await fleet.ledger.database.sync()


async def _boot(job: Job, release: ReleaseRecord, config: images.Config) -> str:
    fleet, catalog = job.fleet, job.fleet.catalog
    if not (origin := catalog.prepared(release, config.shape)):
        await job.take_turn()
        job.log.say("  booting it, and waiting for its start command" if config.start else "  booting it")
        listening = starter(fleet, release, lambda data: job.log.output(data.decode(errors="replace")))
        async with fleet.capacity.admit(Claim(job.tenant, config.shape)):
            origin = await catalog.origin_of(release, config.shape, listening)
        job.log.flush()
    return origin.saved.name
