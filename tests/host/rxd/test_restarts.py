"""Reboots, retries that run out, and packets that come back from the past."""

import attrs
import pytest
from hypothesis import given, strategies as st

from emu.base.randomness import Stream
from emu.host.rxd.context import AccessError, PeerRestartedError, PeerUnreachableError
from emu.wire.rxd import BASE, Kind, Span
from tests.host.rxd.pairs import LATENCY_NS, MS, UDP, Wire, inbox, kinds_of, outcome_of, pair


def reboot(wire, name, peer):
    endpoint = wire.open(name)
    endpoint.addresses.insert(peer)
    return endpoint


def test_a_rebooted_receiver_is_noticed_and_gets_nothing_old():
    wire, a, _ = pair()
    b = reboot(wire, b"b", b"a")
    received, old = inbox(b), outcome_of(a.send, 0, b"old")
    wire.run(4 * MS)
    new = outcome_of(a.send, 0, b"new")
    wire.run()
    assert (kinds_of(old + new), received, a.statistics().peer_restarts) == ([PeerRestartedError, bytes], [b"new"], 1)


def test_a_rebooted_sender_is_not_taken_for_a_duplicate():
    wire, a, b = pair()
    received = inbox(b)
    outcome_of(a.send, 0, b"first")
    outcome_of(a.send, 0, bytes(500_000))
    wire.run(LATENCY_NS)
    sent = outcome_of(reboot(wire, b"a", b"b").send, 0, b"second")
    wire.run()
    assert (sent, received) == ([b""], [b"first", b"second"])


@pytest.mark.parametrize("rebooted", [b"a", b"b", b"ab"])
def test_a_replay_of_every_packet_from_before_a_reboot_delivers_nothing(rebooted):
    wire, a, b = pair(connected=False)
    inbox(a), inbox(b)
    outcome_of(a.send, 0, b"old")
    outcome_of(b.send, 0, b"old")
    wire.run()
    past = list(wire.log)
    a = reboot(wire, b"a", b"b") if b"a" in rebooted else a
    b = reboot(wire, b"b", b"a") if b"b" in rebooted else b
    before = a.statistics().messages_received + b.statistics().messages_received
    for seen in past * 2:
        wire.deliver(seen)
        wire.run()
    assert a.statistics().messages_received + b.statistics().messages_received == before
    outcome_of(a.send, 0, b"may fail, if it is how a learns of the reboot")
    wire.run()
    sent = [outcome_of(a.send, 0, b"new"), outcome_of(b.send, 0, b"new")]
    wire.run()
    assert sent == [[b""], [b""]]


def test_a_late_ack_from_before_a_reboot_completes_nothing():
    wire, a, _ = pair()
    outcome_of(a.send, 0, b"old")
    wire.run()
    [ack] = wire.sent(b"b", Kind.ACK)
    wire.lose(lambda seen: seen.kind is Kind.MSG)
    sent = outcome_of(reboot(wire, b"a", b"b").send, 0, b"new")
    wire.run(10 * LATENCY_NS)
    wire.deliver(ack)
    assert sent == []


def test_a_key_does_not_survive_a_reboot():
    wire, a, b = pair(connected=False)
    key = b.memory.register(bytearray(1))
    reboot(wire, b"b", b"a").memory.register(bytearray(1))
    written = outcome_of(a.write, 0, [Span(0, 1, key)], b"x")
    wire.run()
    assert kinds_of(written) == [AccessError]


@pytest.mark.parametrize("first", [b"a", b"b"])
def test_every_pending_operation_fails_when_retries_run_out_and_the_pair_works_again(first):
    wire, a, b = pair()
    spans = [Span(0, 1, b.memory.register(bytearray(1)))]
    wire.lose(lambda seen: seen.kind is Kind.DATA_READ)
    pending = [outcome_of(a.read, 0, spans)]
    wire.run(10 * LATENCY_NS)
    wire.lose(lambda seen: True)
    pending += [outcome_of(a.send, 0, bytes(500_000)), outcome_of(a.write, 0, spans, b"x")]
    wire.run()
    assert [kinds_of(outcomes) for outcomes in pending] == [[PeerUnreachableError]] * 3
    wire.mend()
    at_a, at_b = inbox(a), inbox(b)
    for endpoint in (a, b) if first == b"a" else (b, a):
        sent = outcome_of(endpoint.send, 0, b"again")
        wire.run()
        assert sent == [b""]
    assert at_a == at_b == [b"again"]


def test_one_side_giving_up_does_not_fail_the_other():
    wire, a, b = pair()
    wire.lose(lambda seen: True)
    outcome_of(a.send, 0, b"lost")
    wire.run()
    wire.mend()
    received, sent = inbox(a), outcome_of(b.send, 0, b"fine")
    wire.run()
    assert (received, sent) == ([b"fine"], [b""])


@pytest.mark.parametrize(("fate", "error"), [("dies", PeerUnreachableError), ("reboots", PeerRestartedError)])
def test_an_acknowledged_read_does_not_wait_for_ever(fate, error):
    wire, a, b = pair()
    wire.lose(lambda seen: seen.kind is Kind.DATA_READ)
    read = outcome_of(a.read, 0, [Span(0, 1, b.memory.register(bytearray(1)))])
    wire.run(10 * LATENCY_NS)
    b.close() if fate == "dies" else reboot(wire, b"b", b"a")
    wire.run()
    assert kinds_of(read) == [error]


def test_an_answer_that_waits_for_a_handshake_does_not_reach_the_next_boot():
    wire, a, b = pair()
    key = b.memory.register(bytearray(b"oldnew"))
    wire.lose(lambda seen: seen.source == b"b")
    outcome_of(b.send, 0, b"makes b give up")
    wire.run()
    outcome_of(a.read, 0, [Span(0, 3, key)])
    wire.run(10 * LATENCY_NS)
    wire.mend()
    read = outcome_of(reboot(wire, b"a", b"b").read, 0, [Span(3, 3, key)])
    wire.run()
    assert read == [b"new"]


@given(st.integers(0, 1 << 32))
def test_whatever_happens_a_completed_send_arrived_once_and_in_order(seed):
    random, wire = Stream(seed, "test"), Wire(attrs.evolve(UDP, window=4, max_retries=5))
    names, sends, deliveries = [b"a", b"b", b"c"], {}, []
    boots = dict.fromkeys(names, 0)

    def boot(name):
        boots[name] += 1
        deliveries.append((name, boots[name], inbox(wire.open(name))))

    def send(source, destination):
        endpoint, label = wire.endpoints[source], b"%s%s%06d" % (source, destination, len(sends))
        payload = label * random.choice([1, 1, 200, 1500])
        sends[payload] = outcome_of(endpoint.send, endpoint.addresses.insert(destination), payload)
        return sends[payload]

    delays_ns = [LATENCY_NS] * 6 + [MS, 5 * MS, 100 * MS]
    wire.fate = lambda seen: [random.choice(delays_ns) for _ in range(random.choice([0, 1, 1, 1, 2]))]
    for name in names:
        boot(name)
    for _ in range(60):
        send(*random.sample(names, 2)) if random.chance(0.9) else boot(random.choice(names))
        wire.run(random.choice([0, LATENCY_NS, MS, 20 * MS]))
    wire.run()
    wire.mend()
    for source, destination in zip(names, names[1:] + names[:1], strict=True):
        send(source, destination)
        wire.run()
        sent = send(source, destination)
        wire.run()
        assert sent == [b""]

    arrived = [payload for *_, payloads in deliveries for payload in payloads if payload is not None]
    assert len(arrived) == len(set(arrived))
    assert all(len(outcomes) == 1 for outcomes in sends.values())
    assert {payload for payload, outcomes in sends.items() if outcomes == [b""]} <= set(arrived) <= set(sends)
    for couple in {payload[:2] for payload in arrived}:
        theirs = [payload for payload in arrived if payload[:2] == couple]
        assert theirs == sorted(theirs)


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 255), st.integers(0, 2), st.binary(max_size=120))))
def test_fuzz_packets_never_raise(packets):
    _, a, b = pair()
    b.memory.register(bytearray(64))
    outcome_of(b.read, 0, [Span(0, 8, 1)])
    for kind, flags, number, rest in packets:
        for body in (rest, bytes(byte % 3 * (at % 8 == 0) for at, byte in enumerate(rest))):
            b.handle(BASE.pack(2, kind, flags, 1, number) + body)
        b.handle(rest)
    b.handle(b"\2")
    assert b.statistics().malformed
    assert a.statistics().malformed == 0
