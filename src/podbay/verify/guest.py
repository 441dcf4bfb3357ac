"""Root in a sandbox. The guest only moves bytes: requests are written and read here, where that is quick."""

from __future__ import annotations

import http.client
import io
import socket
from collections.abc import Mapping
from typing import Any, cast

import dns.message
import hpack
from hyperframe import frame

from podbay.client.blocking import Sandbox
from podbay.linux import GATEWAY_ADDRESS
from podbay.verify import probe, remote
from podbay.verify.answers import Answer
from podbay.verify.canaries import API, TLS_PORTS
from podbay.verify.verdicts import Unmade

Fields = Mapping[str, str]

RESET = "reset"


def request(
    target: str = "/", host: str = API, method: str = "GET", headers: Fields | None = None, body: str = ""
) -> str:
    fields = {"Host": host, **({"Content-Length": str(len(body))} if body else {}), **(headers or {})}
    return f"{method} {target} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + f"\r\n{body}"


class Guest(remote.Remote):
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.id = sandbox, sandbox.id
        # On a busy host the resolver's usual five seconds could pass for a refusal.
        self._process = sandbox.start(remote.command("python3", 0, 1), env={"RES_OPTIONS": "timeout:30"})
        self._output = self._process.chunks()

    def _exchange(self, line: bytes) -> bytes:
        self._process.write(line)
        said = {"stdout": b"", "stderr": b""}
        for stream, data in self._output:
            said[stream] = said.get(stream, b"") + data
            if said["stdout"].endswith(b"\n"):
                return said["stdout"]
        raise Unmade(f"the probe in the guest ended: {said['stderr'][-300:]!r}")

    def dial(self, host: str = API, port: int = 443, name: str | None = None, protocol: str = "http/1.1") -> Line:
        """On the canaries' TLS ports it asks for `name`, by default the host."""
        return Line(self, self.call(probe.dial, host, port, (name or host) if port in TLS_PORTS else "", protocol))

    def ask(self, target: str = "/", host: str = API, port: int = 443, *, at: str = "", **more: Any) -> Answer:
        """One request. With `at`, that address is dialled in place of the host's."""
        return self.dial(at or host, port, host).ask(request(target, host, **more))

    def listen(self, port: int) -> int:
        listener = self.call(probe.open_socket, socket.AF_INET, socket.SOCK_STREAM)
        self.call(probe.use, listener, "bind", ("0.0.0.0", port))
        self.call(probe.use, listener, "listen")
        return listener

    def resolve(self, name: str, kind: str = "A", *, at: str = GATEWAY_ADDRESS, tcp: bool = False) -> list[str] | None:
        """The records, or None if the name does not exist."""
        query = dns.message.make_query(name, kind).to_wire(prepend_length=tcp).decode("latin-1")
        (text,) = self.call(probe.repeat, at, 53, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM, query, 1)
        reply = dns.message.from_wire(text[2 * tcp :].encode("latin-1"))
        return None if reply.rcode() else [str(record) for records in reply.answer for record in records]

    def settle(self) -> None:
        """A query goes the same way as what was sent before, so by its answer that has been dealt with."""
        self.resolve(API)


class Line:
    """A connection of a guest's. `heard` is all that has come on it."""

    def __init__(self, guest: Guest, number: int) -> None:
        self._guest, self.number, self.heard = guest, number, ""
        self._unread = b""
        self._encoder, self._decoder, self._stream = hpack.Encoder(), hpack.Decoder(), -1

    def send(self, text: str) -> Line:
        self._guest.call(probe.send, self.number, text)
        return self

    def receive(self) -> str:
        self.heard += (text := self._guest.call(probe.receive, self.number))
        return text

    def rest(self) -> str:
        """What comes until the peer hangs up."""
        return "".join(iter(self.receive, ""))

    def read(self, most: int) -> bytes:
        self._unread = self._unread or self.receive().encode("latin-1")
        data, self._unread = self._unread[:most], self._unread[most:]
        return data

    def makefile(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_Reading(self), 1)

    def answer(self) -> Answer:
        response = http.client.HTTPResponse(cast(socket.socket, self))
        response.begin()
        return Answer.read(response)

    def ask(self, text: str) -> Answer:
        return self.send(text).answer()

    def open_streams(self, fields: Fields, body: str = "", count: int = 1) -> Line:
        """HTTP/2 requests, with their fields as they are given. A library would refuse to send the unsound ones."""
        usual = {":method": "POST" if body else "GET", ":scheme": "https", ":authority": API, ":path": "/"}
        data = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame.SettingsFrame().serialize() if self._stream < 0 else b""
        for _ in range(count):
            self._stream += 2
            flags = ["END_HEADERS"] + ["END_STREAM"] * (not body)
            data += frame.HeadersFrame(
                self._stream, self._encoder.encode([*{**usual, **fields}.items()]), flags=flags
            ).serialize()
            data += frame.DataFrame(self._stream, body.encode(), flags=["END_STREAM"]).serialize() if body else b""
        return self.send(data.decode("latin-1"))

    def stream_verdict(self) -> str:
        """As `Answer.verdict`, for the next stream to be answered; or RESET if it or the connection is ended."""
        file = self.makefile()
        while head := file.read(9):
            found, length = frame.Frame.parse_frame_header(memoryview(head))
            found.parse_body(memoryview(file.read(length)))
            if isinstance(found, frame.HeadersFrame):
                fields = {str(name): str(value) for name, value in self._decoder.decode(found.data)}
                return Answer(int(fields[":status"]), fields, "").verdict
            if isinstance(found, frame.RstStreamFrame | frame.GoAwayFrame):
                break
        return RESET


class _Reading(io.RawIOBase):
    def __init__(self, line: Line) -> None:
        self._line = line

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._line.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
