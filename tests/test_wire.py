import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbay import wire

EPOCH = b"e" * wire.EPOCH_SIZE
HELLO = wire.encode_hello(EPOCH, {7: wire.Position(3, 2)})
frames = st.builds(
    wire.Frame,
    st.integers(wire.NOTE, wire.CLOSE),
    st.integers(0, 2**32 - 1),
    st.integers(0, 2**63),
    st.binary(max_size=80),
)


def parse(parser, data, cuts=()):
    found, edges = [], [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    for start, end in itertools.pairwise(edges):
        parser.feed(data[start:end])
        while True:
            try:
                frame = parser.next()
            except wire.Violation:
                continue
            if frame is None:
                break
            found.append(frame)
    return found


@given(st.binary(max_size=200), st.lists(frames), st.lists(st.integers(0)))
def test_frames_after_a_greeting_survive_any_junk_before_it_and_any_cuts(junk, sent, cuts):
    hello, *rest = parse(wire.Parser(EPOCH), junk + HELLO + b"".join(wire.encode(*frame) for frame in sent), cuts)
    assert wire.decode_hello(hello.payload) == (EPOCH, {7: (3, 2)})
    assert rest == sent


@given(st.integers(0, wire.MAX_PAYLOAD), st.floats(0, 1, exclude_max=True))
def test_padding_rescues_a_parser_from_anywhere_in_a_frame(size, fraction):
    frame = wire.encode(wire.DATA, 1, 0, b"x" * size)
    found = parse(wire.Parser(), HELLO + frame[: int(len(frame) * fraction)] + wire.PADDING + HELLO)
    assert [each.kind for each in found] == [wire.HELLO, wire.HELLO]


def test_a_greeting_of_another_epoch_is_skipped():
    assert parse(wire.Parser(b"f" * wire.EPOCH_SIZE), HELLO) == []


def test_an_oversized_frame_is_refused_from_its_header():
    parser = wire.Parser()
    parser.feed(HELLO + wire.encode(wire.DATA, 1, 0, bytes(wire.MAX_PAYLOAD + 1))[:17])
    parser.next()
    with pytest.raises(wire.Violation):
        parser.next()


@given(st.lists(st.sampled_from(["send", "send", "deliver", "use", "acknowledge", "cut"]), max_size=200), st.randoms())
def test_every_message_arrives_once_and_in_order_however_the_connection_is_cut(steps, random):
    outbox, inbox, link, acknowledgements, sent, used = wire.Outbox(1), wire.Inbox(1), [], [], [], []

    def decode(data):
        return parse(wire.Parser(), HELLO + data)[1]

    for step in [*steps, "cut", *["deliver", "use"] * len(steps)]:
        if step == "send" and not outbox.full:
            sent.append(bytes([len(sent)]) * random.choice([1, 5000, wire.MAX_PAYLOAD]))
            link.append(outbox.add(wire.DATA, sent[-1]))
        elif step == "deliver" and link:
            inbox.accept(decode(link.pop(0)))
            assert not inbox.overrun
        elif step == "use" and inbox.messages:
            used.append(inbox.take().payload)
            acknowledgements += filter(None, [inbox.acknowledgement()])
        elif step == "acknowledge" and acknowledgements:
            outbox.acknowledge(decode(acknowledgements.pop(0)).number)
        elif step == "cut":
            link, acknowledgements = outbox.replay(inbox.position), []
    assert used == sent


@pytest.mark.parametrize("payload", [b"", b"[]", b"\xff", b"[" * 100_000, b'{"a":' + b"1" * 10_000 + b"}"], ids=len)
def test_a_bad_note_is_a_violation(payload):
    with pytest.raises(wire.Violation):
        wire.from_note(payload)
