"""Runs the server."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import resource
import signal
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import uvicorn
import uvloop

from podbay import home as state
from podbay import logs
from podbay import settings as configuration
from podbay.api import app
from podbay.dashboard.front import Dashboard
from podbay.e2b.front import Front
from podbay.errors import PodbayError
from podbay.gateway import Authority, guest_roots
from podbay.machine import runtimes
from podbay.machine.driver import Shape
from podbay.sandboxes import metrics, pressure
from podbay.sandboxes.fleet import Fleet
from podbay.sandboxes.keeper import Keeper
from podbay.sandboxes.network import Network
from podbay.sandboxes.vault import Vault
from podbay.server import succession, tls
from podbay.server.claim import Claim, claim, kept_secret
from podbay.settings import Settings
from podbay.snapshots.library import Library
from podbay.store.blobs import FolderBlobs
from podbay.store.database import Database
from podbay.store.ledger import Ledger
from podbay.store.snapshots import SnapshotLedger
from podbay.store.templates import TemplateLedger
from podbay.templates.catalog import Catalog

log = logging.getLogger("podbay")


def serve(home: Path, *, exit_when_idle: bool, on_ready: Callable[[], None]) -> None:
    state.create(str(home))
    # What VMMs read has to be readable by their own uids. The state folder itself keeps everyone else out.
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    settings = configuration.load(home)
    # A server that a client started logs to a file, which nothing rotates.
    logs.configure(settings.log.format, settings.log.level or ("warning" if exit_when_idle else "info"))
    with claim(home, settings.listen) as claimed, tls.listen(home, settings.tls) as secured:
        claimed = replace(claimed, exposed=claimed.exposed or bool(secured and secured.exposed))
        runtimes.require_consent(settings.runtime, claimed.exposed, runtimes.kvm_obstacle())
        succession.drop_the_rest()
        # These are copies, since uvicorn closes the sockets that it is given.
        heirlooms = succession.gather(claimed.lock, [claimed.listener, *([secured.listener] if secured else [])])
        if uvloop.run(_run(home, settings, claimed, secured, exit_when_idle, on_ready)):
            succession.restart(heirlooms)


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: sandboxes have to be let go of before open streams can end."""
        yield


async def open_fleet(stack: AsyncExitStack, home: Path, settings: Settings, *, exposed: bool) -> Fleet:
    """Put the core together on a state folder, and take back what is in it."""
    database = Database(home / "podbay.db")
    stack.callback(database.close)
    rules, authority = settings.gateway.for_gateway(home), Authority.load_or_create(home / "authority.pem")
    vault = Vault(database, kept_secret(home / "secrets.key", os.urandom(32)))
    network = await stack.enter_async_context(Network(rules, authority, database, vault))
    roots = guest_roots(rules, authority)
    catalog = Catalog((home / "images").resolve(), settings, exposed, roots, TemplateLedger(database))
    stack.push_async_callback(catalog.close)
    snapshots = Library(SnapshotLedger(database), FolderBlobs(home / "snapshots"), catalog.images, settings)
    fleet = Fleet(home / "sandboxes", settings, Ledger(database), catalog, network, snapshots)
    stack.push_async_callback(fleet.volumes.close)
    await fleet.recover()
    return fleet


async def _run(
    home: Path,
    settings: Settings,
    claimed: Claim,
    secured: tls.Secured | None,
    exit_when_idle: bool,
    on_ready: Callable[[], None],
) -> bool:
    """Returns whether to start again."""
    stopping, restarting = asyncio.Event(), asyncio.Event()

    def stop() -> None:
        restarting.clear()
        stopping.set()

    def restart() -> None:
        configuration.load(home)  # a mistake in it would leave no server
        if not stopping.is_set():
            restarting.set()
            stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    async with AsyncExitStack() as stack:
        fleet = await open_fleet(stack, home, settings, exposed=claimed.exposed)
        keeper = Keeper(fleet)
        gate = app.build(
            fleet, [claimed.token, *filter(None, [os.environ.get("PODBAY_TOKEN")])], settings.tls.domain, restart
        )
        gate.fronts += [Front(gate.context), Dashboard()]
        servers = {_Http(_http_config(gate)): claimed.listener}
        if secured:
            servers[_Http(_http_config(gate, secured.context))] = secured.listener

        async def tend() -> None:
            idle = gate.idle_for > settings.idle_exit and not (fleet.running or fleet.catalog.jobs.busy)
            if exit_when_idle and idle and not os.path.exists(state.keep_file(str(home))):
                stopping.set()

        async def tidy() -> None:
            fleet.ledger.expire(time.time())
            await fleet.ledger.database.checkpoint()

        async with asyncio.TaskGroup() as group:
            serving = [group.create_task(http.serve([listener])) for http, listener in servers.items()]
            chores = [
                fleet.pool.keep_stocked(),
                _stock_base(fleet),
                gate.context.builder.keep(),
                _every(1, tend),
                _every(10, tidy),
            ]
            chores += [
                fleet.boot_lost(),
                keeper.watch(),
                keeper.tidy(),
                _every(1, keeper.relieve),
                pressure.guard_disk(fleet),
            ]
            chores += [gate.context.deadlines.keep(), _every(metrics.INTERVAL, gate.context.metrics.collect)]
            tasks = [group.create_task(chore) for chore in chores]
            gc.freeze()
            claimed.announce()
            on_ready()
            log.info("listening on %s; `podbay env` prints the token", claimed.url)
            await stopping.wait()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await fleet.release(suspend=not restarting.is_set())
            for http in servers:
                http.should_exit = True
            await asyncio.wait(serving)
            await fleet.release(suspend=not restarting.is_set())  # any that was made meanwhile
    return restarting.is_set()


def _http_config(application: object, context: ssl.SSLContext | None = None) -> uvicorn.Config:
    return uvicorn.Config(
        application,  # type: ignore[arg-type]
        http="httptools",
        ws="websockets-sansio",
        ws_max_size=1024 * 1024,
        ssl_context_factory=(lambda *_: context) if context else None,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients keep an idle connection, so that they never send on one that is closing.
        timeout_keep_alive=620,
        timeout_graceful_shutdown=3,
    )


async def _stock_base(fleet: Fleet) -> None:
    if fleet.catalog.describe("base").digest:
        with suppress(PodbayError):  # the first create reports it
            fleet.pool.want(await fleet.catalog.origin("base", Shape()))


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            log.exception("%s failed", chore.__name__)
