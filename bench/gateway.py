"""The gateway: from a guest, beside the same guest with no gateway; and alone, beside mitmproxy. It needs root."""

import re
from collections import defaultdict
from functools import partial

from bench.gateway_rig import (
    DIRECT,
    MITMPROXY,
    SIZES,
    in_place_of,
    install_mitmproxy,
    listening,
    open_bypass,
    sandbox_and_origin,
)
from bench.report import line, median, timed, times
from podbay.verify.processes import status
from tests.gateway.guest import meanwhile
from tests.gateway.world import ORIGIN

NAME, BYPASS = "origin.example.com", "direct.example.com"
PORTS = {"HTTP": ("http", 80), "HTTPS": ("https", 443), "HTTP/2": ("https", 8443)}
# Prints the seconds of each request, on two kept connections in turn.
PYTHON = """
import http.client, socket, ssl, sys, time
port, count, *addresses = sys.argv[1:]
connections = [http.client.HTTPConnection(addresses[1], port) for _ in addresses]
for connection, address in zip(connections, addresses):
    connection.sock = socket.create_connection((address, port))
    if port != "80":
        connection.sock = ssl.create_default_context().wrap_socket(connection.sock, server_hostname=addresses[1])
for connection in connections * int(count):
    began = time.perf_counter()
    connection.request("GET", "/small")
    assert len(connection.getresponse().read()) == 1024
    print(time.perf_counter() - began)
"""
WARM_UP = 30


def policies(server, host):
    hosts = [host, f"{host}:8443"]
    server.secret("token", "tok-0123456789abcdefghijklmnopqrstuv", *hosts, header="X-Key: {}")
    return {
        "inspected": {"allow": hosts},
        "with a secret": {"secrets": ["token"]},
        "uninspected": {"allow": [f"tcp://{host}:*"]},
    }


def fetch(run, *arguments):
    """The seconds that curl took for each URL. `run` gives what a command prints."""
    script = """curl -fsS -w '%{stderr}%{time_total}\\n' "$@" 2>&1 >/dev/null"""
    return [float(each) for each in run("sh", "-c", script, "curl", *arguments).split()]


def download_rate(namespace, host, file):
    return SIZES[file] / fetch(namespace.run, "-k", f"https://{host}/{file}")[0] / 1e6


def compare(guest, title, scheme, port, runs):
    """One client goes round the gateway and through it by turns, so that both meet the same load on the machine."""

    def run(*argv):
        return guest.run(*argv, check=True).stdout

    def pair(file):
        return [f"{scheme}://{host}:{port}/{file}" for host in (BYPASS, NAME)]

    count = WARM_UP + 2 * runs
    urls = pair("small") * count + pair("medium") * max(1, runs // 20)
    seconds = fetch(run, "--resolve", f"{BYPASS}:{port}:{DIRECT}", *urls)
    bare, ours = (SIZES["medium"] / median(seconds[2 * count + side :: 2]) / 1e6 for side in (0, 1))
    line(f"{title}: download", f"{ours:.0f} MB/s; no gateway {bare:.0f} MB/s", ours / bare, at_least=0.8)
    clients = {"curl": seconds[: 2 * count]}
    if port != 8443:
        clients["http.client"] = [
            float(each) for each in run("python3", "-c", PYTHON, port, count, DIRECT, NAME).split()
        ]
    for client, samples in clients.items():
        bare, ours = (median(samples[2 * WARM_UP + side :: 2]) * 1e3 for side in (0, 1))
        line(f"{title}: kept request, {client}", f"{ours:.2f} ms; no gateway {bare:.2f} ms", ours / bare, at_most=1.25)


def from_guest(runs):
    with sandbox_and_origin() as (world, server, guest):
        open_bypass(world, server, guest)
        for way, rules in policies(server, NAME).items():
            guest.sandbox.set_network(**rules)
            for protocol, (scheme, port) in PORTS.items():
                compare(guest, f"[{guest.sandbox.runtime}] {way}, {protocol}", scheme, port, runs)


def load(client, host, connections):
    """Requests a second, and the median seconds of one, for 1 KiB over kept TLS connections."""
    printed = client.run("wrk", "-t1", f"-c{connections}", "-d2s", "--latency", f"https://{host}/small")
    assert "Non-2xx" not in printed and "Socket errors" not in printed, printed
    middle, unit = re.search(r"50%\s+([\d.]+)(\w+)", printed).groups()
    return float(re.search(r"Requests/sec:\s+([\d.]+)", printed)[1]), float(middle) * {"us": 1e-6, "ms": 1e-3}[unit]


def alone(runs):
    mitmdump = install_mitmproxy()
    with sandbox_and_origin() as (world, server, guest), in_place_of(server, guest) as client:
        rules, other = policies(server, ORIGIN), f"mitmproxy {MITMPROXY}"
        guest.sandbox.set_network(**rules["inspected"])
        before = int(status(server.gateway.name)["VmRSS"][0]) / 1024
        download_rate(client, ORIGIN, "huge")
        peak = int(status(server.gateway.name)["VmHWM"][0]) / 1024
        line("memory before an inspected download of 2 GiB, and its peak", f"{before:.0f} and {peak:.0f} MiB")

        ways = {"no proxy": (world.host, ORIGIN), other: (world.host, "127.0.0.1")} | dict.fromkeys(
            rules, (client, ORIGIN)
        )
        counts, rates = defaultdict(list), defaultdict(list)
        options = (
            f"confdir={server.path}",
            f"ssl_verify_upstream_trusted_ca={world.ca_file}",
            "stream_large_bodies=1m",
        )
        proxy = (
            mitmdump,
            "-q",
            f"--mode=reverse:https://{ORIGIN}@127.0.0.1:443",
            *(f"--set={each}" for each in options),
        )
        with listening(world.host, ("127.0.0.1", 443), *proxy):
            for _ in range(max(1, runs // 30)):
                for way, (namespace, host) in ways.items():
                    guest.sandbox.set_network(**rules.get(way, {}))
                    counts[way].append(load(namespace, host, 32)[0])
                    rates[way].append(download_rate(namespace, host, "large"))
        for way in ways:
            count, ours = median(counts[way]), way in rules
            figures = f"{count:.0f} requests a second; a download at {median(rates[way]):.0f} MB/s  n={len(rates[way])}"
            ratio = count / median(counts[other]) if ours else None
            line(f"32 connections, {way}", figures, ratio, at_least=2 if ours else None)

        change = partial(guest.sandbox.set_network, **rules["inspected"])
        times("set_network, SDK", [timed(change) for _ in range(runs)])
        with server.guest(**rules["inspected"]) as second, in_place_of(server, second) as neighbour:
            quiet = load(client, ORIGIN, 1)[1]
            busy = meanwhile(load, neighbour, ORIGIN, 200)
            beside = load(client, ORIGIN, 1)[1]
            busy.result()
        line("a request, alone and beside 200 busy connections", f"{quiet * 1e6:.0f} and {beside * 1e6:.0f} µs")


PARTS = [from_guest, alone]
