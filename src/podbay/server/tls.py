"""The listener for the operator's domain."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from podbay.errors import FailedPrecondition, InvalidRequest
from podbay.server.claim import bind
from podbay.settings import TlsSettings, split_address


class Secured(NamedTuple):
    listener: socket.socket
    context: ssl.SSLContext

    @property
    def exposed(self) -> bool:
        return not ipaddress.ip_address(self.listener.getsockname()[0]).is_loopback


@contextmanager
def listen(home: Path, settings: TlsSettings) -> Iterator[Secured | None]:
    if not (settings.domain or settings.certificate or settings.key):
        yield None
        return
    if not (settings.domain and settings.certificate):
        raise InvalidRequest("[tls] needs a domain, and a certificate for the names under it")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        certificate, key = (home / os.path.expanduser(each or settings.certificate) for each in (None, settings.key))
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise FailedPrecondition(f"cannot use the certificate {settings.certificate} and its key: {error}") from None
    try:
        listener = bind(*split_address(settings.listen))
    except OSError as error:
        raise FailedPrecondition(f"cannot listen on {settings.listen}: {error.strerror}") from None
    with listener:
        yield Secured(listener, context)
