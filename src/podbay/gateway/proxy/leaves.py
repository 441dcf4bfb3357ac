"""The TLS contexts with which the gateway stands in for origins."""

from __future__ import annotations

import ssl
import tempfile
import time
from functools import lru_cache

from podbay.gateway.certificates import Issuer

_RENEW_SECONDS = 24 * 3600


class Leaves:
    def __init__(self, certificate: str, key: str) -> None:
        self._issuer = Issuer(certificate, key)
        self._cached = lru_cache(maxsize=1024)(self._make)

    def context(self, host: str, protocol: str) -> ssl.SSLContext:
        return self._cached(host, protocol, int(time.time()) // _RENEW_SECONDS)

    def _make(self, host: str, protocol: str, _day: int) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols([protocol])
        # `ssl` loads keys from files alone. The jail's /tmp is private memory.
        with tempfile.NamedTemporaryFile("w", dir="/tmp") as file:
            file.write(self._issuer.issue(host))
            file.flush()
            context.load_cert_chain(file.name)
        return context
