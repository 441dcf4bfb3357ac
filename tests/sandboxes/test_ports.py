"""Servers in a sandbox, reached by host name, by header and through `podbay port`."""

import os
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.rig import until

# Port 8000 speaks HTTP and echoes WebSocket frames. Port 8001 echoes bytes, then answers a close with their count.
SERVERS = r"""
import base64, hashlib, socket, socketserver, threading

class Web(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        fields = dict(line.lower().split(b": ", 1) for line in head.splitlines()[1:])
        path, write = head.split()[1], self.wfile.write
        if path == b"/socket":
            key = head.partition(b"Sec-WebSocket-Key: ")[2][:24] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            write(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Protocol: chat\r\n")
            write(b"Sec-WebSocket-Accept: %b\r\n\r\n" % base64.b64encode(hashlib.sha1(key).digest()))
            while start := self.rfile.read(6):
                data = bytes(byte ^ start[2 + at % 4] for at, byte in enumerate(self.rfile.read(start[1] & 127)))
                write(b"\x88\x02\x0f\xa1" if data == b"bye" else bytes([start[0], len(data)]) + data)
        elif path == b"/stream":
            write(b"HTTP/1.1 200 OK\r\n\r\nfirst\n")
            write(open("/tmp/gate", "rb").read())
        elif path == b"/broken":
            write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart")
        elif path == b"/nonsense":
            write(b"this is no HTTP\r\n\r\n")
        else:
            body = self.rfile.read(int(fields.get(b"content-length", 0)))
            write(b"HTTP/1.1 201 Made\r\nSet-Cookie: a=1\r\nContent-Type: text/html\r\n\r\n" + (body or head))

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        count = 0
        while data := self.request.recv(65536):
            count += len(data)
            self.request.sendall(data)
        self.request.sendall(b"%d" % count)

class Six(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6

for server in (socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Web), Six(("::1", 8001), Echo)):
    threading.Thread(target=server.serve_forever).start()
print("ready", flush=True)
"""


@pytest.fixture(scope="module")
def box(server):
    with server.create() as sandbox:
        assert next(iter(sandbox.start(["python3", "-c", SERVERS]))).data.startswith(b"ready")
        yield sandbox


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield client


def by_name(port):
    return {"Host": urlsplit(port.url).netloc}


@contextmanager
def forwarded(server, box, port):
    with server.spawn("port", box.id, port) as command:
        try:
            yield command.stdout.readline().decode().strip()
        finally:
            command.terminate()


def test_a_port_is_private_until_it_is_published(server, box, shared, http):
    port = box.ports.get(8000)
    foreign = {"Podbay-Traffic-Token": shared.ports.get(8000).headers["Podbay-Traffic-Token"]}
    for headers in ({}, foreign, {"Authorization": f"Bearer {server.token}"}):
        assert http.get("/", headers=by_name(port) | headers).status_code == 403
    assert http.get("/", headers=port.headers).status_code == 201
    assert server.cli("port", box.id, 8000, "--publish").stdout.decode().strip() == port.url
    assert http.get("/", headers=by_name(port)).status_code == 201
    assert http.get("/", headers=by_name(box.ports.get(8001))).status_code == 403
    assert http.get("/", headers={"Podbay-Sandbox": box.id[:12], "Podbay-Port": "8000"}).status_code == 502
    assert not box.ports.unpublish(8000).public
    assert http.get("/", headers=by_name(port)).status_code == 403


def test_the_guest_gets_the_request_and_none_of_the_tokens(server, box, http):
    headers = box.ports.get(8000).headers
    seen = http.get("/v1/sandboxes/a%2Fb?c=%20", headers=headers | {"Authorization": f"Bearer {server.token}"}).text
    assert seen.startswith("GET /v1/sandboxes/a%2Fb?c=%20 HTTP/1.1")
    assert server.token not in seen and headers["Podbay-Traffic-Token"] not in seen
    assert "Authorization: Bearer own" in http.get("/", headers=headers | {"Authorization": "Bearer own"}).text
    data = os.urandom(5_000_000)
    assert http.post("/", headers=headers, content=data).content == data


def test_a_page_is_live_on_its_own_origin_and_inert_on_the_apis(box, http):
    port = box.ports.get(8000)
    own, shared = http.get("/", headers=port.headers | by_name(port)), http.get("/", headers=port.headers)
    assert "set-cookie" in own.headers and "content-security-policy" not in own.headers
    assert "set-cookie" not in shared.headers and shared.headers["content-security-policy"].startswith("sandbox")
    assert shared.headers["cache-control"] == "no-store"


def test_a_reply_streams(box, http):
    box.run("mkfifo /tmp/gate", check=True)
    with http.stream("GET", "/stream", headers=box.ports.get(8000).headers) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        box.run("echo second > /tmp/gate", check=True)
        assert list(lines) == ["second"]


def test_a_closed_port_or_a_bad_reply_is_never_taken_for_a_good_one(box, http):
    headers = box.ports.get(8000).headers
    assert "port is not open" in http.get("/", headers=box.ports.get(8002).headers).json()["message"]
    assert http.get("/nonsense", headers=headers).status_code == 502
    assert http.get("/", headers=headers | {"Podbay-Port": "70000"}).status_code == 400
    with pytest.raises(httpx.RemoteProtocolError):
        http.get("/broken", headers=headers)


def test_a_websocket(server, box):
    url, headers = server.url.replace("http", "ws"), box.ports.get(8000).headers
    with connect(f"{url}/socket", additional_headers=headers, subprotocols=["chat"], proxy=None) as talk:
        assert talk.subprotocol == "chat"
        for message in ("é", b"\xff", ""):
            talk.send(message)
            assert talk.recv() == message
        talk.send("bye")
        with pytest.raises(ConnectionClosed) as closed:
            talk.recv()
        assert closed.value.rcvd.code == 4001
    for path, sent, status in (
        ("/socket", headers | {"Podbay-Traffic-Token": "wrong"}, 403),
        ("/plain", headers, 502),
        (f"/v1/sandboxes/{box.id}/ports/8000/tunnel", {}, 401),
    ):
        with pytest.raises(InvalidStatus) as refused, connect(url + path, additional_headers=sent, proxy=None):
            pass
        assert refused.value.response.status_code == status


def test_the_local_address_serves_a_browser(server, box):
    with forwarded(server, box, 8000) as url:
        assert url != server.url
        assert httpx.get(url, trust_env=False).headers["set-cookie"] == "a=1"


def test_a_connection_outlasts_snapshots_and_closes_one_half_at_a_time(server, box):
    with forwarded(server, box, 8001) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port)) as peer:
        reader = peer.makefile("rb")
        for _ in range(20):
            peer.sendall(data := os.urandom(50_000))
            box.snapshot()
            assert reader.read(len(data)) == data
        peer.shutdown(socket.SHUT_WR)
        assert reader.read() == b"1000000"


def test_traffic_wakes_a_sandbox_unless_its_deadline_forbids(box, http):
    port = box.ports.get(8000)
    box.suspend()
    assert http.get("/", headers=by_name(port)).status_code == 403
    assert box.info().state == "suspended"
    assert http.get("/", headers=port.headers).status_code == 201
    box.set_deadline(0.01, action="suspend")
    until(lambda: box.info().state == "suspended")
    assert http.get("/", headers=port.headers).status_code == 502
    box.wake()
    box.set_deadline(0.01, action="suspend", renewal="1h")
    until(lambda: box.info().state == "suspended")
    assert http.get("/", headers=port.headers).status_code == 201


def test_bytes_on_an_open_connection_wake_it_too(server, box):
    with forwarded(server, box, 8001) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port)) as peer:
        for _ in range(2):
            peer.sendall(b"x")
            assert peer.recv(1) == b"x"
            box.suspend()
