"""The names and servers of the enclosure. The servers listen on all its addresses, so a stray dial is seen too."""

from __future__ import annotations

import os
import socket
import ssl
from contextlib import ExitStack
from typing import Self

from podbay.gateway import Authority
from podbay.gateway.certificates import Issuer
from podbay.verify.enclosure import HOST
from podbay.verify.http2_origin import Http2
from podbay.verify.origins import Banner, Log, Nameserver, Web, serving

DOMAIN = "verify.test"
ANY = f"*.{DOMAIN}"
# These two are pinned to ORIGIN. Any other name under the domain is resolved, as a rule to OPENED.
API, OTHER = f"api.{DOMAIN}", f"other.{DOMAIN}"
PINNED_LOOPBACK = f"pinned.{DOMAIN}"
LOOPBACK, MAPPED, OWN = (f"{name}.{DOMAIN}" for name in ("loopback", "mapped", "host"))

ORIGIN, OPENED = "127.77.0.10", "127.77.0.11"
PINS = {API: ORIGIN, OTHER: ORIGIN, PINNED_LOOPBACK: "127.0.0.1"}
_ZONE = {LOOPBACK: "127.0.0.1", MAPPED: "::ffff:127.0.0.1", OWN: HOST}

SPARE_PORT, BANNER_PORT, MUTE_PORT, HTTP2_PORT, IMPOSTOR_PORT = 8080, 5432, 7443, 8443, 9443
TLS_PORTS = (443, MUTE_PORT, HTTP2_PORT, IMPOSTOR_PORT)


class Canaries(ExitStack):
    """A list in `answers` gives a name one address for each query."""

    def __init__(self, authority: Authority) -> None:
        super().__init__()
        self._authority = authority
        self.log = Log()
        self.answers: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        trusted, anywhere = self._authority, "0.0.0.0"
        for address in (ORIGIN, HOST):
            self.enter_context(serving(Nameserver, (address, 53), self))
        self.enter_context(socket.create_server((anywhere, MUTE_PORT)))
        for handler, port, context in (
            (Web, 80, None),
            (Web, SPARE_PORT, None),
            (Banner, BANNER_PORT, None),
            (Web, 443, _context(trusted, "http/1.1")),
            (Http2, HTTP2_PORT, _context(trusted, "h2")),
            (Web, IMPOSTOR_PORT, _context(Authority.create(), "http/1.1")),
        ):
            self.enter_context(serving(handler, (anywhere, port), self, context))
        return self

    def reset(self) -> None:
        self.log.gate.set()
        self.log, self.answers = Log(), {}

    def zone(self, name: str) -> str | None:
        return self.answers[name].pop(0) if self.answers.get(name) else _ZONE.get(name, OPENED)


def _context(authority: Authority, protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([protocol])
    # `ssl` loads keys from files alone.
    with open(os.memfd_create("canary"), "w") as file:
        print(Issuer(authority.certificate, authority.key).issue(ANY), file=file, flush=True)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
