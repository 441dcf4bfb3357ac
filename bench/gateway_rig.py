"""An nginx origin and a sandbox, in network namespaces of their own, so that no packet leaves the machine."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from podbay.linux import GATEWAY_ADDRESS, GUEST_ADDRESS
from tests.gateway.namespaces import Namespace
from tests.gateway.server import WorldServer
from tests.gateway.world import ORIGIN, bare_world
from tests.rig import IMAGES, require_programs, until

DIRECT = "203.0.113.10"
MITMPROXY = "11.0.2"
SIZES = {"small": 1 << 10, "medium": 32 << 20, "large": 512 << 20, "huge": 2 << 30}
_NGINX = """
daemon off; user root; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; keepalive_requests 1000000; root {0}; ssl_protocols TLSv1.3;
    ssl_certificate {0}/origin.pem; ssl_certificate_key {0}/origin.pem;
    server {{ listen 80; listen 443 ssl; listen 8443 ssl http2; }}
}}
"""
# Packets that are not tracked are not redirected.
_BYPASS = f"""
table ip bypass {{
    chain early {{
        type filter hook prerouting priority raw
        ip daddr {DIRECT} notrack
        ip saddr {DIRECT} notrack
    }}
}}
"""


def install_mitmproxy():
    """Into an environment of its own, since it pins libraries that Podbay uses too."""
    folder = IMAGES.with_name(f"mitmproxy-{MITMPROXY}")
    if not (folder / "bin/mitmdump").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"mitmproxy=={MITMPROXY}"], check=True)
    return folder / "bin/mitmdump"


@contextmanager
def listening(namespace, address, *argv):
    def ready():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with namespace.entered():
        process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    with process, ExitStack() as stack:
        stack.callback(process.terminate)
        with namespace.entered():
            until(ready)
        yield


@contextmanager
def sandbox_and_origin():
    """The world, its server and a sandbox. The block runs on the server's host."""
    require_programs(nginx="nginx-light", wrk="wrk", nft="nftables", curl="curl")
    with tempfile.TemporaryDirectory() as name, bare_world(folder := Path(name)) as world:
        world.certificate.private_key_and_cert_chain_pem.write_to_path(folder / "origin.pem")
        (folder / "nginx.conf").write_text(_NGINX.format(folder))
        for file, size in SIZES.items():
            with (folder / file).open("wb") as content:
                content.truncate(size)
        nginx = listening(world.internet, (ORIGIN, 8443), "nginx", "-e", "stderr", "-c", folder / "nginx.conf")
        with nginx, WorldServer(world) as server, world.host.entered(), server.guest() as guest:
            yield world, server, guest


def open_bypass(world, server, guest):
    """Route the guest's packets for DIRECT to the origin in the kernel, as a host with no gateway would."""
    with server.network_of(guest) as jail:
        jail.join("203.0.113.1/24", world.internet, f"{DIRECT}/24", "direct")
        world.internet.ip(f"route add {GUEST_ADDRESS} via 203.0.113.1")
        jail.run("nft", "-f", "-", stdin=_BYPASS)
        with jail.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


@contextmanager
def in_place_of(server, guest):
    """A namespace on the host, plugged into the sandbox's network in the VM's place."""
    with server.network_of(guest) as jail, Namespace.new() as client:
        jail.ip("address flush dev tap0")
        jail.join(f"{GATEWAY_ADDRESS}/30", client, f"{GUEST_ADDRESS}/30")
        client.ip(f"route add default via {GATEWAY_ADDRESS}")
        yield client
