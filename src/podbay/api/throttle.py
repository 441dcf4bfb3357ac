"""Each tenant's rate of requests, and how many it has open."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable

from podbay.errors import RateLimited
from podbay.sandboxes.quotas import Quotas

_BURST_SECONDS = 2


class Throttle:
    def __init__(self, quotas: Quotas, clock: Callable[[], float] = time.monotonic) -> None:
        self._quotas, self._clock = quotas, clock
        self._open = Counter[str]()
        self._paid_until: dict[str, float] = {}

    def enter(self, tenant: str) -> None:
        """Count a request, which `leave` must follow, or refuse it."""
        limits, now = self._quotas.of(tenant), self._clock()
        if (most := limits.get("connections")) is not None and self._open[tenant] >= most:
            raise RateLimited(f"the tenant {tenant} has {most} requests open, which is its quota", quota="connections")
        if (rate := limits.get("requests_per_second")) is not None:
            # Each request books its share of a second, and bookings reach only so far ahead.
            if (until := max(self._paid_until.get(tenant, now), now) + 1 / rate) > now + _BURST_SECONDS:
                message = f"the tenant {tenant} may make {rate} requests a second"
                raise RateLimited(message, quota="requests_per_second")
            self._paid_until[tenant] = until
        self._open[tenant] += 1

    def leave(self, tenant: str) -> None:
        self._open[tenant] -= 1
