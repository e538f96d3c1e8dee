import attrs
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emu.base.randomness import Stream
from emu.fabric.tables import Tables
from emu.verify import transition
from emu.verify.checker import check
from emu.verify.transition import Transition, check_transition
from tests.verify.builders import copied, guid_of, line, point, random_fabric, random_levels, ring, shortest_tables

BLOCK = 4


def state_by_state(fabric, before, after, writes):
    state, states = copied(before), []
    for guid, block in writes:
        lids = slice(block * BLOCK, (block + 1) * BLOCK)
        state.ports[state.rows[guid], lids] = after.ports[after.rows[guid], lids]
        states.append(copied(state))
    changing = np.flatnonzero((state.ports != before.ports).any(axis=0))

    def circles(tables, lid):
        links = ((switch.guid, switch.links.get(tables.port(switch.guid, lid))) for switch in fabric.switches)
        return not nx.is_directed_acyclic_graph(nx.DiGraph((guid, link.peer_guid) for guid, link in links if link))

    return Transition(
        any(circles(tables, lid) for tables in states for lid in changing),
        any(check(fabric, tables).credit_loop for tables in states),
    )


def without_a_cable(stream, fabric):
    cut, switches = fabric.copy(), {switch.guid for switch in fabric.switches}
    if cables := [cable for cable in fabric.cables() if {cable.a.guid, cable.b.guid} <= switches]:
        cut.disconnect(stream.choice(cables))
    return cut


@settings(max_examples=3 * settings().max_examples)
@given(st.integers(0, 1 << 32))
def test_the_result_equals_a_check_of_every_state(seed):
    stream = Stream(seed, "transition")
    fabric = random_fabric(stream) if stream.chance(0.5) else ring(stream.between(4, 6))
    before, after = (shortest_tables(without_a_cable(stream, fabric), stream.choice) for _ in range(2))
    if stream.chance(0.4):
        random_levels(stream, fabric, before)
    if stream.chance(0.3):
        fabric = without_a_cable(stream, fabric)
    blocks = [(guid, block) for guid in after.rows for block in range(after.ports.shape[1] // BLOCK + 1)]
    writes = stream.shuffled(blocks + blocks[:2])[stream.below(3) :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transition, "LFT_BLOCK_ENTRIES", BLOCK)
        assert check_transition(fabric, before, after, writes) == state_by_state(fabric, before, after, writes)


def writes_to(fabric, *switches):
    return [(fabric.node(switch).guid, 0) for switch in switches]


def test_the_order_of_the_writes_decides_a_forwarding_loop():
    fabric = ring(3)
    before = shortest_tables(fabric)
    after = copied(before)
    point(fabric, before, "s0", "h2", "s1")
    point(fabric, after, "s1", "h2", "s0")
    assert not check_transition(fabric, before, after, writes_to(fabric, "s0", "s1")).forwarding_loop
    assert check_transition(fabric, before, after, writes_to(fabric, "s1", "s0")).forwarding_loop


def test_the_order_of_the_writes_decides_a_credit_loop():
    fabric = ring(3)
    before = shortest_tables(fabric)
    point(fabric, before, "s0", "h2", "s1")
    after = copied(before)
    point(fabric, before, "s1", "h0", "s2")
    point(fabric, after, "s2", "h1", "s0")
    assert check(fabric, before).sound and check(fabric, after).sound
    assert check_transition(fabric, before, after, writes_to(fabric, "s1", "s2")) == Transition(False, False)
    assert check_transition(fabric, before, after, writes_to(fabric, "s2", "s1")) == Transition(False, True)


def test_tables_may_differ_in_rows_and_width():
    fabric = line(4)
    after = shortest_tables(fabric)
    kept = {guid: lid for guid, lid in after.lids.items() if lid < 5}
    before = attrs.evolve(after, rows=dict(list(after.rows.items())[:2]), ports=after.ports[:2, :5], lids=kept)
    writes = [*writes_to(fabric, "s3", "s2", "s1", "s0"), (0xDEAD, 0), (guid_of(fabric, "s0"), 700)]
    assert check_transition(fabric, before, after, writes) == Transition(False, False)
    assert check_transition(fabric, after, before, writes) == Transition(False, False)


def test_no_traffic_flows_while_the_first_tables_are_written():
    fabric = ring(5)
    tables, nothing = shortest_tables(fabric), Tables({}, np.zeros((0, 1), np.uint8), {})
    writes = writes_to(fabric, *fabric.switches)
    assert not check_transition(fabric, nothing, tables, writes).credit_loop
    assert check_transition(fabric, tables, tables, writes).credit_loop
    assert not check_transition(fabric, tables, tables, []).credit_loop
