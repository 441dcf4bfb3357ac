"""Takes a sandbox's connections and queries at the pace that it is allowed. The excess waits in its own sockets."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from podbay.gateway.decisions import Decision, Reason
from podbay.gateway.proxy import nameserver
from podbay.gateway.proxy.fairness import Rate
from podbay.gateway.proxy.flow import Flow
from podbay.gateway.proxy.station import Station
from podbay.gateway.proxy.tasks import Tasks

_SHORTAGE_SECONDS = 0.1


class _Door:
    """Calls `serve` once in each turn of the loop in which the socket is readable."""

    def __init__(self, door: socket.socket, rate: Rate, serve: Callable[[socket.socket], None]) -> None:
        door.setblocking(False)
        self._door, self._rate, self._serve = door, rate, serve
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._listen()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self._door.fileno())
        self._door.close()

    def _listen(self) -> None:
        self._loop.add_reader(self._door.fileno(), self._ready)

    def _ready(self) -> None:
        pause = self._rate.take()
        try:
            self._serve(self._door)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:
            # Out of descriptors. The socket stays readable, so without a pause this would spin.
            pause += _SHORTAGE_SECONDS
        if pause:
            self._loop.remove_reader(self._door.fileno())
            self._timer = self._loop.call_later(pause, self._listen)


class Doorway:
    def __init__(self, station: Station, tcp: socket.socket, dns: socket.socket) -> None:
        self.station = station
        self._flows: set[Flow] = set()
        self._tasks = Tasks()
        self._doors = (
            _Door(tcp, Rate(station.limits.connections_per_second), self._accept),
            _Door(dns, station.queries, self._answer),
        )

    def sweep(self) -> None:
        now = time.monotonic()
        for flow in self._flows:
            flow.sweep(now)
        self.station.pool.sweep()

    def close(self) -> None:
        for door in self._doors:
            door.close()
        for flow in self._flows:
            flow.cut()
        self.station.pool.close()

    def _accept(self, door: socket.socket) -> None:
        connection, _ = door.accept()
        if len(self._flows) >= self.station.limits.connections:
            connection.close()
            detail = f"the sandbox already has {len(self._flows)} connections open"
            self.station.record(Decision("tcp", Reason.LIMIT, detail=detail))
            return
        connection.setblocking(False)
        flow = Flow(self.station, connection)
        task = self._tasks.start(flow.run())
        flow.cancel = task.cancel
        self._flows.add(flow)
        task.add_done_callback(lambda _: self._forget(flow))

    def _forget(self, flow: Flow) -> None:
        self._flows.discard(flow)
        flow.close()

    def _answer(self, door: socket.socket) -> None:
        packet, sender = door.recvfrom(nameserver.LONGEST_QUERY)
        if reply := nameserver.answer(self.station, packet):
            # The sender's address is the guest's own claim, and may lead nowhere.
            with suppress(OSError):
                door.sendto(reply, sender)
