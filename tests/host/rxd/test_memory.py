"""RMA and atomics."""

import numpy as np
import pytest

from emu.base.errors import UsageError
from emu.host.rxd.context import AccessError
from emu.wire.rxd import Kind, Span
from tests.host.rxd.pairs import LATENCY_NS, inbox, kinds_of, outcome_of, pair, posted

PATTERN = bytes(n % 251 for n in range(300_000))


@pytest.mark.parametrize(("length", "expected"), [(0, [40]), (1432, [1472]), (1433, [1472, 57])])
def test_a_write_has_the_observed_sizes_and_no_notice(length, expected):
    wire, a, b = pair()
    memory, notices = bytearray(2000), posted(b, notice=True)
    written = outcome_of(a.write, 0, [Span(7, length, b.memory.register(memory))], PATTERN[:length])
    wire.run()
    assert [len(seen.packet) for seen in wire.sent(b"a")] == expected
    assert (written, notices, memory) == ([b""], [], (bytes(7) + PATTERN[:length]).ljust(2000, b"\0"))


@pytest.mark.parametrize(("length", "expected"), [(0, [32]), (1440, [1472]), (3000, [1472, 1472, 152])])
def test_a_read_is_one_request_of_64_bytes(length, expected):
    wire, a, b = pair()
    read = outcome_of(a.read, 0, [Span(3, length, b.memory.register(PATTERN, writable=False))])
    wire.run()
    assert [len(seen.packet) for seen in wire.sent(b"a", Kind.READ_REQ)] == [64]
    assert [len(seen.packet) for seen in wire.sent(b"b", Kind.DATA_READ)] == expected
    assert read == [PATTERN[3 : 3 + length]]


def test_spans_scatter_and_gather_in_order_and_data_gives_a_notice():
    wire, a, b = pair()
    memory, notices = bytearray(b"......"), posted(b, notice=True)
    key = b.memory.register(memory)
    outcome_of(a.write, 0, [Span(4, 2, key), Span(0, 1, key)], b"abc", data=9)
    read = outcome_of(a.read, 0, [Span(3, 3, key), Span(0, 2, key)])
    wire.run()
    assert (memory, read, notices[0].data) == (b"c...ab", [b".abc."], 9)


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("fault", ["key", "range", "permission", "deregistered"])
@pytest.mark.parametrize("operation", ["short write", "long write", "read", "atomic"])
def test_a_refusal_fails_one_operation_and_blocks_none(operation, fault, lossy):
    wire, a, b = pair()
    memory, allowed = bytearray(len(PATTERN)), fault != "permission"
    key = b.memory.register(memory, readable=allowed, writable=allowed)
    if fault == "deregistered":
        b.memory.deregister(key)
    if lossy:
        wire.fate = lambda seen: [] if len(wire.log) in (3, 5, 6, 133, 134) else [LATENCY_NS, 50 * LATENCY_NS]
    length = len(PATTERN) if operation == "long write" else 8
    spans = [Span(len(memory) - 1 if fault == "range" else 0, length, key + (fault == "key"))]
    received, before = inbox(b), outcome_of(a.send, 0, b"before")
    if operation == "read":
        refused = outcome_of(a.read, 0, spans)
    elif operation == "atomic":
        refused = outcome_of(a.atomic, 0, spans, "sum", np.ones(1, np.uint64))
    else:
        refused = outcome_of(a.write, 0, spans, PATTERN[:length])
    after = outcome_of(a.send, 0, b"after")
    wire.run()
    assert kinds_of(before + refused + after) == [bytes, AccessError, bytes]
    assert (received, any(memory)) == ([b"before", b"after"], False)


@pytest.mark.parametrize("lost", [Kind.ATOMIC_FETCH, Kind.ACK, Kind.DATA_READ])
def test_a_fetching_counter_counts_once_and_completes_with_the_old_value(lost):
    """The case of libfabric's public bug report 11814."""
    wire, a, b = pair()
    counter = np.array([40], np.uint64)
    spans = [Span(0, 8, b.memory.register(counter))]
    wire.lose(lambda seen: seen.kind is lost, times=4)
    fetched = [outcome_of(a.atomic, 0, spans, "sum", np.ones(1, np.uint64), fetch=True) for _ in range(3)]
    wire.run()
    assert [int.from_bytes(old, "little") for [old] in fetched] == [40, 41, 42]
    assert counter[0] == 43


@pytest.mark.parametrize(
    ("name", "compare", "expected"),
    [
        ("min", None, [0, 3, 5]),
        ("max", None, [6, 6, 12]),
        ("sum", None, [6, 9, 17]),
        ("prod", None, [0, 18, 60]),
        ("lor", None, [1, 1, 1]),
        ("land", None, [0, 1, 1]),
        ("lxor", None, [1, 0, 0]),
        ("bor", None, [6, 7, 13]),
        ("band", None, [0, 2, 4]),
        ("bxor", None, [6, 5, 9]),
        ("read", None, [0, 6, 12]),
        ("write", None, [6, 3, 5]),
        ("cswap", 6, [0, 3, 12]),
        ("cswap_ne", 6, [6, 6, 5]),
        ("cswap_le", 6, [0, 3, 5]),
        ("cswap_lt", 6, [0, 6, 5]),
        ("cswap_ge", 6, [6, 3, 12]),
        ("cswap_gt", 6, [6, 6, 12]),
        ("mswap", 6, [6, 2, 12]),
    ],
)
def test_each_atomic(name, compare, expected):
    wire, a, b = pair()
    memory = np.array([0, 6, 12], np.int16)
    before, spans = memory.tobytes(), [Span(0, 6, b.memory.register(memory))]
    compare = None if compare is None else np.full(3, compare)
    old = outcome_of(a.atomic, 0, spans, name, np.array([6, 3, 5], np.int16), compare=compare, fetch=True)
    wire.run()
    assert (old, memory.tolist()) == ([before], expected)


@pytest.mark.parametrize(("name", "most"), [("sum", 157), ("cswap", 78)])
def test_an_atomic_is_one_packet(name, most):
    wire, a, b = pair()
    key = b.memory.register(bytearray(2000))

    def start(count):
        values = np.ones(count, np.uint64)
        compare = values if name == "cswap" else None
        return outcome_of(a.atomic, 0, [Span(0, 8 * count, key)], name, values, compare=compare)

    outcome = start(most)
    assert len(wire.log) == 1
    with pytest.raises(UsageError, match="at most 1,256 bytes"):
        start(most + 1)
    wire.run()
    assert kinds_of(outcome) == [bytes]


@pytest.mark.parametrize(
    ("name", "datatype", "compare", "message"),
    [
        ("add", "i8", None, "one of min, max"),
        ("bor", "f8", None, "no atomic bor on float64"),
        ("min", "c8", None, "no atomic min on complex64"),
        ("cswap", "i8", None, "needs compare"),
        ("sum", "i8", np.ones(1), "takes no compare"),
        ("cswap", "i8", np.ones(2), "as many compare"),
        ("sum", "i4", None, "spans hold 8 bytes"),
    ],
)
def test_a_senseless_atomic_is_refused_at_once(name, datatype, compare, message):
    _, a, _ = pair()
    with pytest.raises(UsageError, match=message):
        outcome_of(a.atomic, 0, [Span(0, 8, 1)], name, np.ones(1, datatype), compare=compare)


@pytest.mark.parametrize(
    ("buffer", "message"), [("text", "contiguous"), (np.ones(4)[::2], "contiguous"), (b"", "only")]
)
def test_only_a_fit_buffer_can_be_registered(buffer, message):
    with pytest.raises(UsageError, match=message):
        pair()[1].memory.register(buffer)
