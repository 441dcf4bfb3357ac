"""Secrets, the scrubber and the authority, without a network."""

import base64
import ssl
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from podbay.errors import InvalidRequest
from podbay.gateway import Authority, Secret, Settings, guest_roots
from podbay.gateway.certificates import Issuer
from podbay.gateway.proxy import leaves
from podbay.gateway.proxy.masking import Grpc, WebSocket
from podbay.gateway.scrubber import Scrubber, spellings

texts = st.text("ab", max_size=30).map(str.encode)
needle_sets = st.sets(st.text("ab", min_size=2, max_size=6).map(str.encode), min_size=1, max_size=3)
cut_lists = st.lists(st.integers(0, 200), max_size=12)


def fed(mask, data, cuts):
    return b"".join(mask.feed(data[start:end]) for start, end in pairwise([0, *sorted(cuts), None]))


def masked(data, needles):
    hidden = {at + i for n in needles for at in range(len(data)) if data.startswith(n, at) for i in range(len(n))}
    return bytes(ord("*") if at in hidden else byte for at, byte in enumerate(data))


@given(texts, needle_sets, cut_lists)
def test_every_byte_of_every_occurrence_is_masked_wherever_the_stream_is_cut(data, needles, cuts):
    scrubber = Scrubber(needles)
    assert fed(scrubber, data, cuts) + scrubber.finish() == masked(data, needles)


@given(st.lists(texts, max_size=4), needle_sets, cut_lists)
def test_grpc_messages_come_out_whole_and_masked(messages, needles, cuts):
    def framed(payloads):
        return b"".join(len(payload).to_bytes(5) + payload for payload in payloads)

    assert fed(Grpc(Scrubber(needles)), framed(messages), cuts) == framed(masked(each, needles) for each in messages)


@given(st.lists(texts | texts.map(lambda text: text * 9), min_size=1, max_size=4), needle_sets, cut_lists)
def test_a_fragmented_websocket_message_comes_out_whole_and_masked(fragments, needles, cuts):
    stream = b"".join(
        Frame(Opcode.PING, b"ping").serialize(mask=False)
        + Frame(Opcode.CONT if at else Opcode.BINARY, data, fin=at == len(fragments) - 1).serialize(mask=False)
        for at, data in enumerate(fragments)
    )
    client = Protocol(Side.CLIENT)
    client.receive_data(fed(WebSocket(Scrubber(needles)), stream, cuts))
    frames = [frame for frame in client.events_received() if frame.opcode is not Opcode.PING]
    assert (client.parser_exc, frames[-1].fin) == (None, True)
    assert b"".join(frame.data for frame in frames) == masked(b"".join(fragments), needles)


@given(st.binary(max_size=5), st.binary(max_size=5))
def test_a_value_is_masked_at_any_offset_in_base64(before, after):
    value = "tok-0123456789abcdef"
    encoded = base64.b64encode(before + value.encode() + after)
    assert Scrubber(spellings(value)).whole(encoded).count(b"*") >= len(value) * 4 // 3 - 1


def test_a_placeholder_outlives_rotation_and_the_value_is_never_shown():
    one, other = (Secret.parse("git-hub", value, ["example.com"]) for value in ("first-value", "second-value"))
    assert (one.placeholder, one.env) == (other.placeholder, "GIT_HUB")
    assert "first-value" not in repr(one)
    assert Secret.parse(**one.reveal()) == one


@pytest.mark.parametrize(
    "change",
    [
        {"name": "a b"},
        {"value": ""},
        {"value": "hidden\r\nX-Other: 1"},
        {"value": "hidden\0"},
        {"hosts": []},
        {"hosts": ["*.com"]},
        {"hosts": ["tcp://example.com:443"]},
        {"env": "A=B"},
        {"header": "Authorization: Bearer"},
        {"header": "Host: {}"},
        {"header": "A: {}\r\nB: c"},
    ],
)
def test_a_secret_that_could_break_a_request_is_refused(change):
    with pytest.raises(InvalidRequest) as caught:
        Secret.parse(**{"name": "token", "value": "hidden", "hosts": ["example.com"]} | change)
    assert caught.value.details == {"field": next(iter(change))}
    assert "hidden" not in caught.value.message


def test_the_authority_is_made_once_and_only_its_certificate_goes_to_guests(tmp_path):
    path = tmp_path / "gateway" / "ca.pem"
    authority = Authority.load_or_create(path)
    assert Authority.load_or_create(path) == authority
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o600, [path])
    company = Authority.create()
    (tmp_path / "company.pem").write_text(company.key + company.certificate)
    bundle = guest_roots(Settings(ca_files=[tmp_path / "company.pem"]), authority)
    assert authority.certificate in bundle and company.certificate in bundle
    assert "PRIVATE KEY" not in bundle + repr(authority)
    assert ssl.PEM_cert_to_DER_cert(authority.certificate) not in ssl.create_default_context().get_ca_certs(True)


def test_leaves_are_backdated_and_renewed(monkeypatch):
    authority = Authority.create()
    leaf = x509.load_pem_x509_certificate(Issuer(authority.certificate, authority.key).issue("example.com").encode())
    now = datetime.now(UTC)
    assert leaf.not_valid_before_utc < now - timedelta(days=1) < now + timedelta(days=7) < leaf.not_valid_after_utc
    cache, contexts = leaves.Leaves(authority.certificate, authority.key), []
    for seconds in (0, 60, 2 * 86400):
        monkeypatch.setattr(leaves.time, "time", lambda seconds=seconds: seconds)
        contexts.append(cache.context("example.com", "h2"))
    assert contexts[0] is contexts[1] is not contexts[2]
