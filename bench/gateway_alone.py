"""Times the gateway alone, beside mitmproxy and beside no proxy, on the same load.

Run as root from the repository: `python -m bench.gateway_alone --mitmdump VENV/bin/mitmdump`. It needs wrk, nginx,
curl and nftables. Client, proxy and origin are in network namespaces of their own, so no packet leaves the machine.
"""

import argparse
import asyncio
import json
import re
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
import uvloop
from tests.gateway.rig import running, status, until

from podbay.gateway import Policy, Secret, Settings
from tests.gateway.guest import Guest
from tests.gateway.namespaces import Namespace

NAME = "origin.example.com"
ORIGIN = "198.51.100.10"
LARGE = 2 << 30
MEDIUM = 512 << 20
NGINX = """
daemon off; user root; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; keepalive_requests 1000000; root {0};
    ssl_certificate {0}/origin.pem; ssl_certificate_key {0}/origin.pem;
    server {{ listen 80; listen 443 ssl; listen 8443 ssl http2; }}
}}
"""


@contextmanager
def background(*argv):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def listening(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def prepare(folder):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    ca.issue_cert(NAME, ORIGIN).private_key_and_cert_chain_pem.write_to_path(folder / "origin.pem")
    (folder / "nginx.conf").write_text(NGINX.format(folder))
    for name, size in (("small", 1024), ("medium", MEDIUM), ("large", LARGE)):
        with (folder / name).open("wb") as file:
            file.truncate(size)


async def load(guest, host, connections, seconds):
    """Requests a second, and the median time of one in microseconds, for 1 KiB over kept TLS connections."""
    result = await guest.run("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", f"https://{host}/small")
    if result.code or "Non-2xx" in result.out or "Socket errors" in result.out:
        raise SystemExit(result.out + result.err)
    median, unit = re.search(r"50%\s+([\d.]+)(\w+)", result.out).groups()
    rate = float(re.search(r"Requests/sec:\s+([\d.]+)", result.out)[1])
    return round(rate), round(float(median) * {"us": 1, "ms": 1e3, "s": 1e6}[unit])


async def download(guest, url, size=MEDIUM):
    """In MB/s."""
    result = await guest.run("curl", "-fsSk", "-o", "/dev/null", "-w", "%{size_download} %{speed_download}", url)
    received, speed = map(int, result.out.split())
    if received != size:
        raise SystemExit(result.err)
    return round(speed / 1e6)


async def curl_time(guest, url, *options):
    """The median of 300 requests, in microseconds."""
    result = await guest.run("curl", "-fsSk", *options, "-o", "/dev/null", "-w", "%{time_total}\n", f"{url}?[1-300]")
    if result.code:
        raise SystemExit(result.err)
    return round(statistics.median(map(float, result.out.split())) * 1e6)


async def measure(guest, host, seconds):
    return {
        "requests/s, 32 connections": (await load(guest, host, 32, seconds))[0],
        "µs a request, 1 connection": (await load(guest, host, 1, seconds))[1],
        "µs a request, HTTP/2": await curl_time(guest, f"https://{host}:8443/small"),
        "µs a request, new connection": await curl_time(guest, f"https://{host}/small", "-H", "Connection: close"),
        "MB/s, HTTPS": await download(guest, f"https://{host}/medium"),
        "MB/s, HTTP/2": await download(guest, f"https://{host}:8443/medium"),
    }


async def time_gateway(folder, seconds):
    async with running(Settings(hosts={NAME: ORIGIN}, ca_files=[str(folder / "ca.pem")]), folder) as rig:
        box, hosts = rig.box(), [NAME, f"{NAME}:8443"]
        await box.allow(*hosts)
        before = int(status(rig.process)["VmRSS"][0])
        await download(box, f"https://{NAME}/large", LARGE)
        memory = {"before": before >> 10, "peak": int(status(rig.process)["VmHWM"][0]) >> 10}
        results = {"MiB over a 2 GiB download": memory, "gateway": await measure(box, NAME, seconds)}
        neighbour = rig.box()
        await neighbour.allow(*hosts)
        _, beside = await asyncio.gather(load(neighbour, NAME, 200, seconds), load(box, NAME, 1, seconds))
        results["µs a request, beside a neighbour with 200 busy connections"] = beside[1]
        secrets = [Secret.parse("token", "tok-0123456789abcdefghijklmnopqrstuv", hosts, header="X-Key: {}")]
        await box.allow(secrets=secrets)
        results["gateway, with a secret"] = await measure(box, NAME, seconds)
        await box.allow(f"tcp://{NAME}:*")
        results["gateway, uninspected"] = await measure(box, NAME, seconds)
        policy, times = Policy.parse([f"GET host{number}.example.com/v1" for number in range(5)]), []
        for _ in range(500):
            began = time.perf_counter()
            await rig.gateway.update(box.id, policy, secrets)
            times.append(time.perf_counter() - began)
        results["µs for an update of 5 rules and a secret"] = round(statistics.median(times) * 1e6)
    return results


async def time_others(folder, internet, mitmdump, seconds):
    """The same client, joined straight to the origin, and then with mitmproxy in the origin's place."""
    with Namespace() as client:
        client.ip(f"link add direct type veth peer name direct netns {internet.path}")
        for namespace, address in ((client, "203.0.113.2/24"), (internet, "203.0.113.1/24")):
            namespace.ip(f"address add {address} dev direct", "link set direct up")
        guest = Guest(client, folder, "")
        results = {"direct": await measure(guest, "203.0.113.1", seconds)}
        if mitmdump:
            modes = [f"--mode=reverse:https://{ORIGIN}:{port}@127.0.0.1:{port}" for port in (443, 8443)]
            options = (f"confdir={folder}", f"ssl_verify_upstream_trusted_ca={folder}/ca.pem", "stream_large_bodies=1m")
            client.ip("route add 198.51.100.0/24 via 203.0.113.1")
            with client.entered(), background(mitmdump, "-q", *modes, *(f"--set={each}" for each in options)):
                await until(lambda: listening("127.0.0.1", 8443))
                results["mitmproxy"] = await measure(guest, "127.0.0.1", seconds)
    return results


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mitmdump", help="the path of mitmdump; without it, mitmproxy is left out")
    parser.add_argument("--seconds", type=int, default=3, help="for each request load")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prepare(folder)
        host, internet = stack.enter_context(Namespace()), stack.enter_context(Namespace())
        host.join("198.51.100.1/24", internet, f"{ORIGIN}/24")
        with internet.entered():
            stack.enter_context(background("nginx", "-e", "stderr", "-c", folder / "nginx.conf"))
        stack.enter_context(host.entered())
        await until(lambda: listening(ORIGIN, 8443))
        results = await time_gateway(folder, arguments.seconds)
        results |= await time_others(folder, internet, arguments.mitmdump, arguments.seconds)
    print(json.dumps(results, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    uvloop.run(main())
