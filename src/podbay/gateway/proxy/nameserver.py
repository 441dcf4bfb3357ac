"""Answers a guest's DNS from the policy alone. No query is passed on, so none can carry data out."""

from __future__ import annotations

import asyncio
import time

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from podbay.gateway.aliases import alias
from podbay.gateway.decisions import Decision
from podbay.gateway.names import canonical_host, literal
from podbay.gateway.proxy.station import Station
from podbay.gateway.proxy.wire import Wire

LONGEST_QUERY = 1232

_TTL = 30
_ONE_QUESTION = b"\x00\x01\x00\x00\x00\x00"


def answer(station: Station, packet: bytes) -> bytes | None:
    """None for what is not a plain query. A name that is not allowed does not exist."""
    if packet[4:10] != _ONE_QUESTION:
        return None
    try:
        query = dns.message.from_wire(packet, question_only=True)
        reply = dns.message.make_response(query, recursion_available=True)
    except dns.exception.DNSException:
        return None
    if query.opcode() != dns.opcode.QUERY:
        return None
    question = query.question[0]
    name = _allowed_name(station, question.name.to_text())
    if name is None:
        reply.set_rcode(dns.rcode.NXDOMAIN)
    elif (question.rdtype, question.rdclass) == (dns.rdatatype.A, dns.rdataclass.IN):
        station.lookups.add([name])
        reply.answer.append(dns.rrset.from_text(question.name, _TTL, "IN", "A", alias(name)))
    return reply.to_wire()


async def serve_stream(station: Station, wire: Wire) -> None:
    """DNS over TCP, where each message follows its length."""
    wire.deadline = time.monotonic() + station.limits.head_seconds
    pending = b""
    while data := await wire.read():
        pending += data
        while len(pending) >= (end := 2 + int.from_bytes(pending[:2])):
            await asyncio.sleep(station.queries.take())
            reply = answer(station, pending[2:end][:LONGEST_QUERY])
            if reply is None:
                return
            wire.write(len(reply).to_bytes(2) + reply)
            await wire.drain()
            pending = pending[end:]


def _allowed_name(station: Station, text: str) -> str | None:
    try:
        name = canonical_host(text)
    except ValueError:
        return None
    if literal(name) is not None:
        return None
    verdict = station.judge.name(name)
    # Tools ask for reverse and service names unbidden. In the audit they would read as hosts that need a rule.
    if not name.startswith("_") and not name.endswith(".arpa"):
        station.record(Decision("dns", verdict.reason, name, rule=verdict.rule, detail=verdict.objection))
    return name if verdict.reason.allows else None
