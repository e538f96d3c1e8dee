import itertools

import numpy as np
from hypothesis import given, strategies as st

from emu.fabric.tables import Tables
from emu.verify.changes import entries_changed, entries_differing, moved_pairs
from emu.verify.paths import trace_path
from tests.verify.builders import copied, host_ports, line, point, random_case, ring, shortest_tables


def test_entries_changed_goes_by_switch_and_lid():
    before = Tables({1: 0, 2: 1}, np.array([[255, 1, 2], [255, 3, 4]], np.uint8), {})
    after = Tables({3: 0, 1: 1}, np.array([[255, 255, 5, 5], [255, 1, 7, 8]], np.uint8), {})
    assert entries_changed(before, after) == 4
    assert entries_changed(after, after) == 0


def test_entries_differing_ignores_lid_numbers_and_doubtful_entries():
    fabric = line(3)
    first = shortest_tables(fabric)
    top = first.ports.shape[1] - 1
    second = Tables(
        first.rows, np.roll(first.ports[:, ::-1], 1, axis=1), {g: top + 1 - n for g, n in first.lids.items()}
    )
    assert entries_differing(fabric, first, second) == 0
    point(fabric, second, "s1", "h2", 9)
    assert entries_differing(fabric, first, second) == 1
    second.unknown = second.ports == 9
    assert entries_differing(fabric, first, second) == 0


@given(st.integers(0, 1 << 32))
def test_moved_pairs_equals_a_comparison_of_each_path(seed):
    stream, fabric, _ = random_case(seed)
    changed = fabric.copy()
    cable = changed.disconnect(stream.choice(list(fabric.cables())))
    if stream.chance(0.5):
        changed.connect(cable.b, (stream.choice(changed.switches), 11 if changed.switches[0].port_count == 12 else 30))
    before, after = shortest_tables(fabric), shortest_tables(changed)
    expected = [
        (source, destination)
        for destination, source in itertools.permutations(host_ports(changed), 2)
        if trace_path(fabric, before, source, destination).cables
        != trace_path(changed, after, source, destination).cables
    ]
    moved = moved_pairs(fabric, before, changed, after, 7)
    assert (moved.count, moved.pairs) == (len(expected), expected[:7])


def test_the_pairs_of_a_lost_switch_are_not_counted_as_moved():
    fabric = ring(5)
    smaller = fabric.copy()
    smaller.remove("s0")
    tables = shortest_tables(fabric)
    moved = moved_pairs(fabric, tables, smaller, shortest_tables(smaller), 10)
    assert moved.pairs == [(fabric.end("h4"), fabric.end("h1")), (fabric.end("h1"), fabric.end("h4"))]
    assert moved_pairs(fabric, tables, fabric, copied(tables), 10).count == 0
