"""Carries out the server's messages, and sends back decisions."""

from __future__ import annotations

import asyncio
import gc
import socket
from typing import Any

from podbay.errors import InvalidRequest
from podbay.gateway.control import Control, Message
from podbay.gateway.judge import Judge
from podbay.gateway.policy import Policy
from podbay.gateway.proxy.dialer import Dialer
from podbay.gateway.proxy.doorway import Doorway
from podbay.gateway.proxy.leaves import Leaves
from podbay.gateway.proxy.resolver import Resolver
from podbay.gateway.proxy.station import Station
from podbay.gateway.proxy.tasks import report
from podbay.gateway.secrets import Secret
from podbay.gateway.settings import Settings
from podbay.gateway.transforms import Transform

_TICK = 0.2


class Service:
    def __init__(self, channel: socket.socket) -> None:
        self.control = Control(channel, self._obey)
        self._doorways: dict[str, Doorway] = {}

    def tick(self) -> None:
        for doorway in self._doorways.values():
            doorway.sweep()
        # While the server is behind, decisions wait in the journals, which are bounded.
        if not self.control.congested:
            self._flush()

    def close(self) -> None:
        while self._doorways:
            self._doorways.popitem()[1].close()

    def _obey(self, message: Message) -> None:
        match message["type"]:
            case "start":
                self._start(message)
            case "resolver":
                self._resolver.configure(message["conf"], message["hosts"])
            case "attach":
                station = Station(self._settings.limits, self._dialer, self._leaves)
                self._doorways[message["id"]] = Doorway(station, self.control.take_socket(), self.control.take_socket())
                self._update(message)
            case "update":
                self._update(message)
            case "detach":
                doorway = self._doorways.pop(message["id"])
                doorway.close()
                self._deliver(message["id"], doorway.station)
            case "flush":
                self._flush()
        if message.get("answer"):
            self.control.send({"type": "done"})

    def _start(self, message: Message) -> None:
        self._settings = Settings.from_json(message["settings"])
        self._resolver = Resolver(self._settings.nameservers)
        self._dialer = Dialer(self._settings, message["roots"], self._resolver)
        self._leaves = Leaves(**message["authority"])
        # What exists now lives for ever, so collections need not walk it.
        gc.freeze()

    def _update(self, message: Message) -> None:
        station = self._doorways[message["id"]].station
        station.lookups.add(message["lookups"])
        try:
            secrets = [Secret.parse(**each) for each in message["secrets"]]
            transforms = [Transform.parse(**each) for each in message.get("transforms", ())]
            judge = Judge(Policy.parse(**message["policy"]), secrets, transforms)
        except InvalidRequest as error:
            # Dying would not help: the next process is given the same terms, and every sandbox would suffer.
            report(error)
            judge = Judge(Policy())
        station.enforce(judge)

    def _flush(self) -> None:
        for sandbox_id, doorway in self._doorways.items():
            self._deliver(sandbox_id, doorway.station)

    def _deliver(self, sandbox_id: str, station: Station) -> None:
        if decisions := [decision.as_json() for decision in station.journal.take()]:
            self.control.send({"type": "decisions", "id": sandbox_id, "decisions": decisions})


async def serve(channel: socket.socket) -> None:
    asyncio.get_running_loop().set_exception_handler(_on_loop_error)
    service = Service(channel)
    try:
        while not service.control.closed.done():
            await asyncio.wait([service.control.closed], timeout=_TICK)
            service.tick()
    finally:
        service.close()
    if error := service.control.closed.result():
        report(error, routine=ConnectionError)


def _on_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if error := context.get("exception"):
        report(error)
