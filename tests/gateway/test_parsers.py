"""The gateway's own parsers, on input that is cut anywhere or is nonsense."""

import asyncio
import ssl
from contextlib import suppress
from itertools import pairwise

import h2.exceptions
import pytest
from hyperframe.frame import ContinuationFrame, HeadersFrame, SettingsFrame
from hypothesis import given
from hypothesis import strategies as st

from podbay.gateway.proxy.fairness import QUANTUM, Share
from podbay.gateway.proxy.frames import Connection
from podbay.gateway.proxy.greeting import Greeting, parse
from podbay.gateway.proxy.http1 import Incoming
from podbay.gateway.proxy.wire import Wire


def client_hello():
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="Example.com").do_handshake()
    return outgoing.read()


HELLO = client_hello()


@given(st.integers(1, 600), st.integers(1, len(HELLO) - 1))
def test_a_hello_is_read_across_records_and_only_when_whole(size, cut):
    fragments = [HELLO[at : at + size] for at in range(5, len(HELLO), size)]
    records = b"".join(HELLO[:3] + len(fragment).to_bytes(2) + fragment for fragment in fragments)
    assert parse(records) == Greeting("tls", "example.com", (b"h2", b"http/1.1"))
    assert parse(records[:cut]) is None


@given(st.integers(0, len(HELLO) - 1), st.binary(min_size=1, max_size=4))
def test_a_damaged_hello_is_never_taken_for_http(at, damage):
    greeting = parse(HELLO[:at] + damage + HELLO[at + len(damage) :])
    assert greeting is None or greeting.kind in ("tls", "other")


@given(st.lists(st.binary(min_size=1, max_size=20), max_size=5), st.sets(st.integers(1, 150), max_size=30))
def test_a_chunked_body_is_the_same_wherever_it_is_cut(chunks, cuts):
    data = b"".join(b"%X;a=b\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nSum: 1\r\n\r\nNEXT"

    async def decode():
        wire, received = Wire(Share()), b""
        for start, end in reversed(list(pairwise([0, *sorted(cuts), None]))):
            wire.unread(data[start:end])
        body = Incoming(wire, None, chunked=True)
        while piece := await body.read():
            received += piece
        return received, body.trailers, await Incoming(wire, 4, chunked=False).read()

    received, trailers, following = asyncio.run(decode())
    assert (received, trailers, following[:1]) == (b"".join(chunks), [(b"Sum", b"1")], b"N")


def test_an_http2_peer_chooses_neither_the_table_size_nor_the_work_of_a_head():
    server = Connection(client=False)
    server.begin(1 << 16, 1 << 20)
    settings = SettingsFrame(settings={SettingsFrame.HEADER_TABLE_SIZE: 1 << 30})
    server.receive_data(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings.serialize())
    assert server.encoder.header_table_size == 4096
    frames = [HeadersFrame(1, bytes(16384)), *(ContinuationFrame(1, bytes(16384)) for _ in range(8))]
    frames[-1].flags.add("END_HEADERS")
    with pytest.raises(h2.exceptions.DenialOfServiceError):
        server.receive_data(b"".join(frame.serialize() for frame in frames))


async def test_a_sandbox_with_many_connections_gets_no_more_turns_than_one_with_few():
    done = {"many": 0, "few": 0}

    async def work(name, share):
        while sum(done.values()) < 1000:
            await share.spend(QUANTUM)
            done[name] += 1

    many, few = Share(), Share()
    await asyncio.gather(*(work("many", many) for _ in range(50)), work("few", few))
    assert done["few"] >= 450
