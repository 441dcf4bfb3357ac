"""The host's end of the channel, against an agent that root has replaced."""

import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import Conflict, PodbayError, wire
from podbay.machine.channel import Channel
from podbay.sandboxes.files import Entry
from podbay.sandboxes.guest_data import parse


async def converse(reply, *, greet=True):
    """Make one call, answer it with `reply` and then silence. Returns the reasons for which the VM was to be killed."""
    loop, (ours, theirs), reasons = asyncio.get_running_loop(), socket.socketpair(), []
    theirs.setblocking(False)

    def condemn(reason):
        reasons.append(reason)
        channel.fail(Conflict(reason))
        return Conflict(reason)

    async def agent():
        parser = wire.Parser()
        parser.feed(await loop.sock_recv(theirs, 4096))
        if greet:
            await loop.sock_sendall(theirs, wire.encode_hello(wire.decode_hello(parser.next().payload)[0], {}))
        await loop.sock_sendall(theirs, reply)
        theirs.shutdown(socket.SHUT_WR)

    channel = Channel()
    channel.on_lost, channel.on_violation = lambda: channel.fail(Conflict("closed")), condemn
    with theirs, await channel.open("stat") as stream:
        task = asyncio.ensure_future(agent())
        with pytest.raises(PodbayError):
            await channel.connect(ours, clean=True)
            while not stream.failure:
                await asyncio.sleep(0)
            with stream:
                parse(Entry, await stream.note())
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    return reasons


HOSTILE = {
    "bad header": b"\xff" * 100,
    "out of order": wire.encode(wire.DATA, 1, 5),
    "more than it was allowed": b"".join(wire.encode(wire.DATA, 1, n, bytes(wire.MAX_PAYLOAD)) for n in range(8)),
    "flood": wire.encode(wire.DATA, 77, 0) * 5000,
    "flood of frames": wire.encode(wire.ACK, 1, 0) * 5000,
    "before it was sent": wire.encode(wire.ACK, 1, 9),
    "does not send": wire.encode(wire.CLOSE, 1),
    "not JSON": wire.encode(wire.END, 1, 0, b"{"),
    "wrong shape": wire.encode(wire.END, 1, 0, b'{"path": 1}'),
    "error is malformed": wire.encode(wire.END, 1, 0, b'{"error": [], "errno": {}}'),
}


@pytest.mark.parametrize("reason", HOSTILE)
async def test_a_hostile_agent_is_condemned(reason):
    assert reason in (await converse(HOSTILE[reason]))[0]


async def test_endless_junk_in_place_of_a_greeting_is_condemned():
    assert "flood" in (await converse(bytes(70 * 2**20), greet=False))[0]


@given(st.lists(st.binary(max_size=30) | st.builds(wire.encode, *[st.integers(0, n) for n in (10, 2, 2)], st.binary())))
def test_whatever_an_agent_says_comes_out_as_one_of_our_errors(parts):
    assert all("broke the protocol" in reason for reason in asyncio.run(converse(b"".join(parts))))
