"""A small internet: one namespace for the server's host, and one for the origins, on documentation addresses."""

import ssl
from contextlib import ExitStack, contextmanager

import trustme

from podbay.gateway import Authority
from podbay.verify.origins import Banner, Nameserver, serving
from tests.gateway.namespaces import Namespace
from tests.gateway.origins import Log, Proxy, Web
from tests.gateway.streaming import Http2, grpc_origin, websocket_origin
from tests.rig import IMAGES, require_programs

HOST = "198.51.100.1"
ORIGIN = "198.51.100.10"
SECOND = "198.51.100.11"
HTTP2_ORIGIN = "198.51.100.12"
GRPC_ORIGIN = "198.51.100.13"
SOCKET_ORIGIN = "198.51.100.14"
FORGED_ORIGIN = "198.51.100.15"
HOST_IPV6, IPV6_ORIGIN = "2001:db8::1", "2001:db8::10"
OPENED_LOOPBACK = "127.0.9.1"
BANNER_PORT, PROXY_PORT, TLS_PROXY_PORT = 5432, 3128, 3129

_ZONE = {
    "second.example.com": SECOND,
    "h2.example.com": HTTP2_ORIGIN,
    "grpc.example.com": GRPC_ORIGIN,
    "ws.example.com": SOCKET_ORIGIN,
    "forged.example.com": FORGED_ORIGIN,
    "six.example.com": IPV6_ORIGIN,
    "host.example.com": HOST,
    "host6.example.com": HOST_IPV6,
    "loopback.example.com": "127.0.0.1",
    "mapped.example.com": "::ffff:127.0.0.1",
    "opened.example.com": OPENED_LOOPBACK,
    "missing.example.com": None,
}


class World:
    """Any other name under example.com leads to ORIGIN. A list in `answers` gives a name one address a query."""

    def __init__(self, folder):
        # Guests trust it, and a saved machine is made anew for each bundle, so it is kept beside them.
        kept = Authority.load_or_create(IMAGES.with_name("origins.pem"))
        self.ca = trustme.CA.from_pem(kept.certificate.encode(), kept.key.encode())
        self.ca_file = folder / "origins.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)
        self.certificate = self.ca.issue_cert("example.com", "*.example.com", ORIGIN)
        self.repositories = folder
        self.log = Log()
        self.reset()

    def reset(self):
        self.log.gate.set()
        self.log, self.answers = Log(), {}

    def zone(self, name):
        if self.answers.get(name):
            return self.answers[name].pop(0)
        return _ZONE.get(name, ORIGIN if f".{name}".endswith(".example.com") else None)

    def context(self, protocol="http/1.1", certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (certificate or self.certificate).configure_cert(context)
        context.set_alpn_protocols([protocol])
        return context


@contextmanager
def bare_world(folder):
    """Its namespaces and its name server, with no origin yet. `outside` is where the caller was."""
    require_programs(ip="iproute2", git="git")
    world = World(folder)
    with Namespace() as world.outside, Namespace.new() as world.host, Namespace.new() as world.internet:
        world.host.join(f"{HOST}/24", world.internet, f"{ORIGIN}/24")
        with ExitStack() as stack:
            with world.internet.entered():
                stack.enter_context(serving(Nameserver, (ORIGIN, 53), world))
            yield world


@contextmanager
def small_world(folder):
    with bare_world(folder) as world, ExitStack() as stack:
        world.host.ip(f"address add {HOST_IPV6}/64 dev cable nodad")
        world.internet.ip(f"address add {IPV6_ORIGIN}/64 dev cable nodad")
        others = (SECOND, HTTP2_ORIGIN, GRPC_ORIGIN, SOCKET_ORIGIN, FORGED_ORIGIN)
        world.internet.ip(*(f"address add {address}/24 dev cable" for address in others))

        def serve(handler, address, port, context=None):
            stack.enter_context(serving(handler, (address, port), world, context))

        with world.host.entered():
            serve(Web, "0.0.0.0", 80)
            serve(Web, "0.0.0.0", 443, world.context())
            serve(Web, "127.0.0.1", 8443, world.context())
            serve(Web, HOST_IPV6, 443, world.context())
        with world.internet.entered():
            for address in (ORIGIN, SECOND, IPV6_ORIGIN):
                serve(Web, address, 80)
                serve(Web, address, 443, world.context())
                serve(Banner, address, BANNER_PORT)
            serve(Web, ORIGIN, 8443, world.context())
            serve(Proxy, ORIGIN, PROXY_PORT)
            serve(Proxy, ORIGIN, TLS_PROXY_PORT, world.context())
            serve(Web, FORGED_ORIGIN, 443, world.context(certificate=trustme.CA().issue_cert("*.example.com")))
            serve(Http2, HTTP2_ORIGIN, 443, world.context("h2"))
            stack.enter_context(grpc_origin((GRPC_ORIGIN, 443), world.certificate))
            stack.enter_context(websocket_origin((SOCKET_ORIGIN, 443), world.context()))
        yield world
