"""The behaviour observed in libfabric, with its defects corrected."""

import itertools

import attrs
import pytest

from emu.base.errors import UsageError
from emu.host.rxd.context import EndpointClosedError, PeerUnreachableError, QueueFullError, RxdSettings, TruncatedError
from emu.host.rxd.inbound import Receive
from emu.wire.rxd import SEGMENT, Kind, Span
from tests.host.rxd.pairs import LATENCY_NS, MS, UDP, Wire, inbox, kinds_of, outcome_of, pair, posted

SEGMENTS_300 = bytes(1432 + 299 * 1440)


def sizes(seen):
    return [len(each.packet) for each in seen]


@pytest.mark.parametrize(
    ("length", "options", "expected"),
    [
        (0, {}, [16]),
        (1456, {}, [1472]),
        (1457, {}, [1472, 57]),
        (2873, {}, [1472, 1472, 33]),
        (10000, {}, [1472] * 6 + [1400]),
        (1448, {"tag": 1}, [1472]),
        (1449, {"tag": 1}, [1472, 57]),
        (1440, {"tag": 1, "data": 2}, [1472]),
        (1441, {"tag": 1, "data": 2}, [1472, 57]),
    ],
)
def test_packet_sizes_are_the_observed_ones(length, options, expected):
    wire, a, b = pair()
    payload = bytes(n % 251 for n in range(length))
    received, sent = posted(b, tag=options.get("tag")), outcome_of(a.send, 0, payload, **options)
    wire.run()
    assert sizes(wire.sent(b"a")) == expected
    assert set(sizes(wire.sent(b"b"))) == {32}
    assert (sent, received[0].payload, received[0].data) == ([b""], payload, options.get("data"))


@pytest.mark.parametrize(("length", "expected"), [(4040, [4056]), (4041, [4056, 57]), (8041, [4056, 4056, 33])])
def test_packet_sizes_over_verbs(length, expected):
    wire, a, _ = pair(RxdSettings())
    outcome_of(a.send, 0, bytes(length))
    assert sizes(wire.sent(b"a")) == expected


def test_the_first_operation_waits_for_one_handshake():
    wire, a, b = pair(connected=False)
    received = inbox(b)
    outcome_of(a.send, 0, b"1")
    outcome_of(a.send, 0, b"2")
    wire.run()
    assert [(seen.kind, len(seen.packet)) for seen in wire.log[:3]] == [(Kind.RTS, 88), (Kind.CTS, 32), (Kind.MSG, 17)]
    assert [seen.number for seen in wire.sent(b"a", Kind.MSG)] == [0, 1]
    assert received == [b"1", b"2"]


def test_in_a_simultaneous_open_the_message_leaves_before_the_cts():
    wire, a, b = pair(connected=False)
    at_a, at_b = inbox(a), inbox(b)
    outcome_of(a.send, 0, b"from a")
    outcome_of(b.send, 0, b"from b")
    wire.run()
    for name in (b"a", b"b"):
        assert [seen.kind for seen in wire.sent(name)] == [Kind.RTS, Kind.MSG, Kind.CTS, Kind.ACK]
    assert (at_a, at_b) == ([b"from b"], [b"from a"])


def test_a_stranger_can_deliver_and_takes_no_application_address():
    wire, _, b = pair()
    c, received = wire.open(b"c"), posted(b)
    outcome_of(c.send, c.addresses.insert(b"b"), b"hello")
    wire.run()
    assert (received[0].source, len(b.addresses)) == (b"c", 1)


def test_an_endpoint_can_send_to_itself():
    wire, a, _ = pair()
    received, sent = inbox(a), outcome_of(a.send, a.addresses.insert(b"a"), SEGMENTS_300)
    wire.run()
    assert (received, sent) == ([SEGMENTS_300], [b""])


@pytest.mark.parametrize("expected", [True, False])
def test_acks_come_at_the_window_boundaries_so_nothing_is_resent(expected):
    """libfabric pull request 6283, and the same for an unexpected message."""
    wire, a, b = pair()
    if expected:
        posted(b)
    sent = outcome_of(a.send, 0, SEGMENTS_300)
    assert len(wire.log) == 128
    wire.run()
    assert [seen.number for seen in wire.sent(b"b")] == [1, 128, 256, 300]
    assert {SEGMENT.unpack(seen.packet)[6] for seen in wire.sent(b"b")} == {128}
    assert (sent, a.statistics().retransmits) == ([b""], 0)


@pytest.mark.parametrize("windows", [(4, 128), (128, 4), (1, 7)])
def test_the_receivers_window_rules(windows):
    wire = Wire()
    a, b = (wire.open(name, attrs.evolve(UDP, window=size)) for name, size in zip((b"a", b"b"), windows, strict=True))
    key, address = b.memory.register(bytearray(SEGMENTS_300)), a.addresses.insert(b"b")
    read = outcome_of(a.read, address, [Span(0, len(SEGMENTS_300), key)])
    sent = outcome_of(a.send, address, SEGMENTS_300)
    wire.run()
    assert (read, sent) == ([SEGMENTS_300], [b""])
    assert a.statistics().retransmits == b.statistics().retransmits == 0


def test_a_gap_discards_what_follows_until_the_timer_fires():
    wire, a, b = pair()
    received, start_ns = inbox(b), wire.now_ns
    wire.lose(lambda seen: seen.kind is Kind.MSG and seen.number == 1, times=1)
    for payload in (b"0", b"1", b"2"):
        outcome_of(a.send, 0, payload)
    wire.run()
    assert [(seen.number, seen.time_ns - start_ns) for seen in wire.sent(b"a")][3:] == [(1, MS), (2, MS)]
    assert [seen.number for seen in wire.sent(b"b")] == [1, 1, 2, 3]
    assert received == [b"0", b"1", b"2"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_without_retry_packets_are_put_back_in_order(order):
    wire, a, b = pair(attrs.evolve(UDP, retry=False))
    received = inbox(b)
    wire.fate = lambda seen: [(1 + order.index(seen.number)) * 10 * MS if seen.kind is Kind.MSG else LATENCY_NS]
    for payload in (b"0", b"1", b"2"):
        outcome_of(a.send, 0, payload)
    wire.run()
    assert (received, len(wire.sent(b"a"))) == ([b"0", b"1", b"2"], 3)


@pytest.mark.parametrize(("connected", "kind"), [(True, Kind.MSG), (False, Kind.RTS)])
def test_retries_back_off_and_run_out_after_52_transmissions(connected, kind):
    wire, a, _ = pair(connected=connected)
    wire.lose(lambda seen: True)
    start_ns, ends = wire.now_ns, []
    a.send(0, b"lost", lambda outcome: ends.append((type(outcome), wire.now_ns - start_ns)))
    wire.run()
    times = [seen.time_ns for seen in wire.sent(b"a", kind)]
    assert [later - earlier for earlier, later in itertools.pairwise(times)] == [
        min(2**r, 4000) * MS for r in range(51)
    ]
    assert ends == [(PeerUnreachableError, 160_095 * MS)]


def test_a_lost_cts_only_delays_the_responders_message():
    """libfabric pull request 4675."""
    wire, a, b = pair(connected=False)
    at_a, at_b = inbox(a), inbox(b)
    wire.lose(lambda seen: seen.kind is Kind.CTS, times=1)
    outcome_of(a.send, 0, b"from a")
    wire.run(LATENCY_NS)
    outcome_of(b.send, 0, b"from b")
    wire.run(10 * LATENCY_NS)
    assert (at_a, wire.sent(b"a", Kind.ACK)) == ([], [])
    wire.run()
    assert (at_a, at_b, len(wire.sent(b"a", Kind.RTS))) == ([b"from b"], [b"from a"], 2)


def test_a_duplicate_is_acknowledged_and_not_delivered():
    """libfabric pull request 3136."""
    wire, a, b = pair()
    wire.lose(lambda seen: seen.kind is Kind.ACK, times=1)
    received, sent = inbox(b), outcome_of(a.send, 0, b"once")
    wire.run()
    assert (received, sent, b.statistics().duplicates) == ([b"once"], [b""], 1)


def test_a_transfer_outlives_the_removal_of_its_address():
    """libfabric pull request 6840."""
    wire, a, b = pair()
    wire.lose(lambda seen: seen.kind is Kind.DATA, times=1)
    received, sent = inbox(b), outcome_of(a.send, 0, SEGMENTS_300)
    a.addresses.remove(0)
    b.addresses.remove(0)
    wire.run()
    outcome_of(a.send, a.addresses.insert(b"b"), b"next")
    wire.run()
    assert (received, sent) == ([SEGMENTS_300, b"next"], [b""])
    assert (wire.sent(b"a")[-1].number, wire.sent(b"a", Kind.RTS)) == (300, [])


def test_distinct_names_get_distinct_addresses_even_after_they_called_first():
    """libfabric pull request 4709."""
    wire, a, _ = pair()
    for name in (b"c", b"d"):
        stranger = wire.open(name)
        outcome_of(stranger.send, stranger.addresses.insert(b"a"), name)
    wire.run()
    assert [a.addresses.insert(name) for name in (b"d", b"c", b"b", b"d")] == [1, 2, 0, 1]


def test_a_packet_that_has_not_left_the_host_is_not_resent():
    """libfabric pull request 4684."""
    wire, a, _ = pair()
    wire.departure_ns = 20 * MS
    sent = outcome_of(a.send, 0, b"slow")
    wire.run(19 * MS)
    wire.departure_ns = 0
    wire.run()
    assert (sent, len(wire.sent(b"a"))) == ([b""], 1)


def test_full_queues_refuse_and_lose_nothing():
    """libfabric commit a0e431f3. RMA has a budget of its own."""
    wire, a, b = pair()
    for number in range(1024):
        outcome_of(a.send, 0, b"%d" % number)
        posted(a)
    with pytest.raises(QueueFullError, match="1,024 sends"):
        outcome_of(a.send, 0, b"too many")
    with pytest.raises(QueueFullError, match="1,024 receives"):
        posted(a, tag=1)
    written = outcome_of(a.write, 0, [Span(0, 1, b.memory.register(bytearray(1)))], b"x")
    wire.run()
    outcome_of(a.send, 0, b"1024")
    wire.run()
    assert (inbox(b), written) == ([b"%d" % number for number in range(1025)], [b""])


@pytest.mark.parametrize("expected", [True, False])
@pytest.mark.parametrize(("length", "room"), [(100, 10), (5000, 2000)])
def test_truncation_is_an_error_at_the_receiver_only(length, room, expected):
    wire, a, b = pair()
    sent = outcome_of(a.send, 0, b"x" * length)
    if not expected:
        wire.run()
    received = posted(b, max_bytes=room)
    wire.run()
    assert (sent, kinds_of(received)) == ([b""], [TruncatedError])
    assert (received[0].received, received[0].length) == (b"x" * room, length)


def test_matching_is_by_class_source_and_masked_tag_oldest_first():
    wire, a, b = pair()
    for payload, tag in [(b"first", 0x11), (b"plain", None), (b"second", 0x12), (b"third", 0x21)]:
        outcome_of(a.send, 0, payload, tag=tag)
    wire.run()
    assert posted(b, tag=0x11, source=b"c") == posted(b, tag=0) == []
    taken = [*posted(b, tag=0x21, source=b"a"), *posted(b, tag=0x10, ignore=0xF), *posted(b), *posted(b, tag=0x12)]
    assert [(each.payload, each.tag) for each in taken] == [
        (b"third", 0x21),
        (b"first", 0x11),
        (b"plain", None),
        (b"second", 0x12),
    ]


def test_a_receive_may_be_posted_while_its_message_arrives():
    wire, a, b = pair()
    outcome_of(a.send, 0, SEGMENTS_300)
    wire.run(LATENCY_NS)
    received = posted(b)
    assert received == []
    wire.run()
    assert received[0].payload == SEGMENTS_300


def test_peek_claim_and_cancel():
    wire, a, b = pair()
    outcomes = []
    wish = Receive(outcomes.append, tag=5)
    b.post(wish)
    assert (b.cancel(wish), b.cancel(wish), b.peek(wish)) == (True, False, None)
    outcome_of(a.send, 0, b"kept", tag=5)
    wire.run()
    assert b.peek(wish).payload == b.peek(wish, claim=True).payload == b"kept"
    assert (outcomes, posted(b, tag=5)) == ([], [])


def test_a_multi_receive_is_released_when_little_is_left():
    wire, a, b = pair()
    received = posted(b, max_bytes=100, min_free=30)
    for _ in range(3):
        outcome_of(a.send, 0, bytes(40))
    wire.run()
    assert (len(received), len(posted(b))) == (2, 1)


def test_only_an_operation_that_has_not_started_can_be_withdrawn():
    wire, a, b = pair()
    received, outcomes = inbox(b), []
    tickets = [a.send(0, payload, outcomes.append) for payload in (SEGMENTS_300, b"never", b"last")]
    assert [a.withdraw(ticket) for ticket in tickets[:2]] == [False, True]
    wire.run()
    assert (received, kinds_of(outcomes)) == ([SEGMENTS_300, b"last"], [EndpointClosedError, bytes, bytes])


def test_closing_fails_all_that_is_pending():
    _, a, _ = pair()
    pending = [posted(a), outcome_of(a.send, 0, b"x"), outcome_of(a.read, 0, [Span(0, 1, 1)])]
    a.close()
    assert [kinds_of(outcomes) for outcomes in pending] == [[EndpointClosedError]] * 3
    with pytest.raises(EndpointClosedError):
        outcome_of(a.send, 0, b"x")


def test_misuse_is_refused_and_costs_no_queue_slot():
    _, a, _ = pair(attrs.evolve(UDP, queue_size=1))
    with pytest.raises(UsageError, match="not in the address vector"):
        outcome_of(a.send, 5, b"")
    with pytest.raises(UsageError, match="whole numbers"):
        outcome_of(a.send, 0, b"", tag=-1)
    with pytest.raises(UsageError, match="window is a whole number from 1"):
        RxdSettings(window=0)
    assert outcome_of(a.send, 0, b"") == []
