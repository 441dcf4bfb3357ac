"""What operators watch: Prometheus metrics, and readiness."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

import prometheus_client as prometheus
from fastapi import APIRouter, Request, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from podbay.api.context import context
from podbay.api.gate import REQUESTS
from podbay.api.responses import Ok, documented, ok
from podbay.errors import ServiceUnavailable
from podbay.machine.driver import MIB
from podbay.sandboxes.capacity import memory_mib
from podbay.sandboxes.fleet import Fleet

router = APIRouter(tags=["server"])


class _Census(Collector):
    def __init__(self, fleet: Fleet, stored: int) -> None:
        self._fleet, self._stored = fleet, stored

    def collect(self) -> Iterator[Metric]:
        fleet = self._fleet
        yield from (*REQUESTS.collect(), *prometheus.PROCESS_COLLECTOR.collect())
        sandboxes = GaugeMetricFamily("podbay_sandboxes", "Sandboxes", labels=["tenant", "state"])
        for labels, count in Counter((each.tenant, each.record.state) for each in fleet.all()).items():
            sandboxes.add_metric(labels, count)
        moves = CounterMetricFamily("podbay_transitions", "Times that a sandbox came into a state", labels=["state"])
        for state, count in fleet.events.counts.items():
            moves.add_metric([state], count)
        build = GaugeMetricFamily("podbay_build_info", "The release", labels=["version"])
        build.add_metric([version("podbay")], 1)
        yield from (sandboxes, moves, build)
        for name, about, value in [
            ("pool_ready", "VMs that wait in the pool", fleet.pool.ready),
            ("snapshot_bytes", "What snapshots take in the store", self._stored),
            ("memory_available_bytes", "The host's available memory", memory_mib("MemAvailable") * MIB),
            ("disk_free_bytes", "Free space under the state folder", fleet.capacity.free_disk_mib() * MIB),
            ("load", "The share of its memory or of limits.sandboxes in use, whichever is more", fleet.capacity.load()),
        ]:
            yield GaugeMetricFamily(f"podbay_{name}", about, value)


@router.get("/metrics", response_class=Response, responses=documented("text/plain", "Prometheus's text format"))
async def get_server_metrics(request: Request) -> Response:
    fleet = context(request).fleet
    text = prometheus.generate_latest(_Census(fleet, await fleet.snapshots.size()))
    return Response(text, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz", response_model=Ok, openapi_extra={"security": []})
async def health() -> Response:
    """The server answers."""
    return ok()


@router.get("/readyz", response_model=Ok, openapi_extra={"security": []})
async def readiness(request: Request) -> Response:
    """It is not stopping, its database answers, and its disk has room. Otherwise a 503 says which is wrong."""
    fleet = context(request).fleet
    if fleet.stopping:
        raise ServiceUnavailable("the server is stopping")
    fleet.ledger.find_operation("", "")
    if fleet.capacity.disk_shortage():
        raise ServiceUnavailable("the disk is nearly full")
    return ok()
