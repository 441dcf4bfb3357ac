"""All of a server's builds: starting them, turning what they make into releases, and clearing up after them."""

from __future__ import annotations

import asyncio
import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from podbay.builder import publishing
from podbay.builder.jobs import Job, Wishes
from podbay.builder.logs import Log, plain
from podbay.builder.stages import Stage
from podbay.builder.workshop import TEMPLATE
from podbay.errors import Conflict, InvalidRequest, NotFound, PodbayError, RateLimited
from podbay.machine.driver import Shape
from podbay.sandboxes import storage
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.history import explain
from podbay.store.templates import BuildRecord, TemplateLedger
from podbay.templates import debian, names

log = logging.getLogger(__name__)

Recipe = Callable[[Job], Awaitable[Stage]]

_MOST_UNDER_WAY, _HISTORY = 32, 50
# An upload is made before the build that uses it.
_UPLOAD_GRACE = 3600
_COLLECT_EVERY, _COLLECT_DELAY = 3600, 1
_STOPPED = {"message": "the server stopped while it was being built; its finished steps are cached"}


class Builder:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.ledger, self.cache = fleet, TemplateLedger(fleet.ledger.database), storage.build_cache(fleet)
        self._settings = fleet.host.settings.templates
        self._turns = asyncio.Semaphore(self._settings.builds)
        self._running: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._untidy = asyncio.Event()
        fleet.catalog.starter = lambda release: publishing.starter(fleet, release, lambda output: None)
        for record in self.ledger.builds(state="building"):
            self._fail(record, _STOPPED)

    def draft(self, tenant: str, reference: str, tags: Sequence[str], size: dict[str, int]) -> BuildRecord:
        """A build that has not been recorded yet."""
        name, tag, digest = names.parse(reference)
        if name in debian.BUILT_IN or name in ("scratch", TEMPLATE):
            raise Conflict(f"the name {name} is built in; choose another", field="name")
        if digest or name.startswith("snap_"):
            raise InvalidRequest("a build's name is NAME or NAME:TAG, and cannot start with snap_", field="name")
        if self.fleet.snapshots.ledger.find(tenant, name):
            raise Conflict(f"there is a snapshot named {name!r}; choose another name", field="name")
        self.fleet.quotas.require(tenant, templates=len({name, *self.fleet.catalog.releases.names(tenant)}))
        self.fleet.capacity.require_possible(Shape(**size))
        wanted = [*dict.fromkeys(map(names.check_tag, [*filter(None, [tag]), *tags]))] or [names.LATEST]
        return BuildRecord(str(uuid.uuid4()), tenant, name, wanted, size, time.time())

    def start(self, record: BuildRecord, wishes: Wishes, recipe: Recipe) -> None:
        if record.state != "waiting":
            raise Conflict("the build has been started already")
        if sum(job.tenant == record.tenant for job, _ in self._running.values()) >= _MOST_UNDER_WAY:
            raise RateLimited(f"a tenant has at most {_MOST_UNDER_WAY} builds under way")
        record.state = "building"
        self.ledger.write([record])
        job = Job(self.fleet, self.cache, record, wishes, self._turns)
        self._running[record.id] = job, (task := asyncio.create_task(self._run(job, recipe)))
        self.fleet.catalog.jobs.builds += 1
        task.add_done_callback(lambda _: self._finish(job))

    def get(self, tenant: str, build_id: str) -> BuildRecord:
        for record in self.ledger.builds(tenant=tenant, id=build_id):
            return record
        raise NotFound(f"there is no build {build_id[:100]!r}")

    def log_of(self, record: BuildRecord) -> Log:
        return self._running[record.id][0].log if record.id in self._running else Log.load(self._log_file(record))

    def _log_file(self, record: BuildRecord) -> Path:
        return storage.builds_folder(self.fleet) / "logs" / record.id

    async def cancel(self, record: BuildRecord) -> None:
        if record.id in self._running:
            if not (task := self._running[record.id][1]).cancelling():
                task.cancel()
            await asyncio.wait([task])
        elif record.state == "waiting":
            self._fail(record, {"message": "the build was cancelled"})

    async def remove(self, tenant: str, reference: str) -> None:
        """A whole template, one of its tags, or one of its releases."""
        (name, tag, digest), catalog = names.parse(reference), self.fleet.catalog
        if name in debian.BUILT_IN:
            raise InvalidRequest(f"{name} is built in", field="template")
        if tag:
            catalog.releases.untag(tenant, name, [tag])
        else:
            doomed = catalog.describe(reference, tenant)
            catalog.releases.withdraw([each for each in doomed.releases if not digest or each.digest == doomed.digest])
        self._untidy.set()
        await self.ledger.database.sync()

    async def _run(self, job: Job, recipe: Recipe) -> None:
        async with job:
            try:
                async with asyncio.timeout(self._settings.timeout) as limit:
                    stage = await recipe(job)
                    await job.close_workshop()
                    await publishing.publish(job, stage)
            except Exception as error:
                job.log.flush()
                failure = {"step": job.log.step, "output": "\n".join(job.log.tail)}
                if limit.expired():
                    cause = f"the build took longer than templates.timeout, {self._settings.timeout:g} seconds"
                elif isinstance(error, OSError):
                    cause = str(explain(error, "the host failed"))
                elif isinstance(error, PodbayError):
                    cause, failure = error.message, error.details | failure
                else:
                    log.exception("the build %s failed", job.record.id)
                    cause = f"the server failed ({error}); its log has more under {job.record.id}"
                lines = [f"{job.doing}: {cause}".removeprefix(": ")]
                with suppress(PodbayError):
                    lines += await job.refusals()
                job.record.failure = failure | {"message": plain("\n".join(lines))}

    def _finish(self, job: Job) -> None:
        """Only now, with its VM gone, is anyone told that it has ended."""
        _, task = self._running.pop(job.record.id)
        self.fleet.catalog.jobs.builds -= 1
        if not task.cancelled() and (error := task.exception()):
            log.warning("the build %s was not cleared away: %s", job.record.id, error)
        if job.record.state != "ready":
            self._fail(job.record, job.record.failure or {"message": "the build was cancelled"})
        job.log.end()
        job.log.save(self._log_file(job.record))
        self._untidy.set()

    def _fail(self, record: BuildRecord, failure: dict[str, str]) -> None:
        with suppress(PodbayError):  # the next server finds it unfinished, and ends it again
            self.ledger.write([replace(record, state="failed", failure=failure, finished_at=time.time())])

    async def keep(self) -> None:
        """Collects what builds leave behind. When this is cancelled, so are they."""
        try:
            for sandbox in self.fleet.all():
                if sandbox.record.template == f"{TEMPLATE}:{names.LATEST}" and not self._running:
                    await self.fleet.delete(sandbox)
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._untidy.wait(), _COLLECT_EVERY)
                await asyncio.sleep(_COLLECT_DELAY)
                while self.fleet.host.in_scratch():  # a backup or an export may be reading an image
                    await asyncio.sleep(_COLLECT_DELAY)
                self._untidy.clear()
                try:
                    await self._collect()
                except (PodbayError, OSError) as error:
                    log.warning("old releases and cached steps could not be cleared: %s", error)
        finally:
            for job, _ in self._running.values():
                job.record.failure = job.record.failure or _STOPPED
            await asyncio.gather(*(self.cancel(job.record) for job, _ in [*self._running.values()]))

    async def _collect(self) -> None:
        since, seen, old = time.time() - self._settings.keep, Counter[tuple[str, str]](), []
        named = {each.build_id for each in self.ledger.tags()} | {each.build_id for each in self.ledger.releases()}
        for record in self.ledger.builds():
            seen[record.tenant, record.name] += 1
            expired = record.created_at < since or seen[record.tenant, record.name] > _HISTORY
            if expired and record.id not in named and record.id not in self._running:
                old.append(record)
        self.ledger.write(remove=old)
        for record in old:
            with suppress(FileNotFoundError):
                os.unlink(self._log_file(record))
        started = min([time.time(), *(job.record.created_at for job, _ in self._running.values())])
        await storage.collect(self.fleet, unused_since=since, spare_since=started - _UPLOAD_GRACE)
