import attrs
import networkx as nx
import numpy as np
from hypothesis import given, settings, strategies as st

from emu.base.randomness import Stream
from emu.fabric.tables import Tables
from emu.verify.checker import check
from emu.verify.transition import MOST_LOOPS, Write, transient_loops
from tests.verify.builders import copied, guid_of, line, point, random_fabric, random_levels, ring, shortest_tables


def replayed(before, sources, size):
    """Each of `sources` is a switch, a block, and the tables that it comes from. Write n lands at 10 n ns."""
    state, states, writes = copied(before), [], []
    for guid, block, tables in sources:
        lids = slice(block * size, (block + 1) * size)
        target, ports = state.ports[state.rows[guid], lids], tables.ports[tables.rows[guid], lids]
        writes.append(Write(10 * len(writes) + 10, guid, lids.start, ports.tobytes(), target.tobytes()))
        target[:] = ports
        states.append(copied(state))
    return writes, states


def forwarding_loops_state_by_state(fabric, before, states):
    changing = np.flatnonzero(np.any([state.ports != before.ports for state in states], axis=(0, 1)))
    since, found = {}, []
    for number, tables in enumerate([*states, None], 1):
        now = set()
        for lid in changing.tolist() if tables else ():
            links = ((switch, switch.links.get(tables.port(switch.guid, lid))) for switch in fabric.switches)
            graph = nx.DiGraph((switch.label, fabric.nodes[link.peer_guid].label) for switch, link in links if link)
            for cycle in nx.simple_cycles(graph):
                now.add((lid, frozenset((name, tables.port(fabric.node(name).guid, lid)) for name in cycle)))
        for lid, exits in since.keys() - now:
            start_ns, end_ns = since.pop((lid, exits)), 10 * min(number, len(states))
            found.append((lid, sorted(name for name, _ in exits), start_ns, end_ns - start_ns))
        since |= dict.fromkeys(now - since.keys(), 10 * number)
    return found


def without_a_cable(stream, fabric):
    cut, switches = fabric.copy(), {switch.guid for switch in fabric.switches}
    if cables := [cable for cable in fabric.cables() if {cable.a.guid, cable.b.guid} <= switches]:
        cut.disconnect(stream.choice(cables))
    return cut


@settings(max_examples=2 * settings().max_examples)
@given(st.integers(0, 1 << 32))
def test_the_result_equals_a_check_of_every_state(seed):
    stream = Stream(seed, "transition")
    fabric = random_fabric(stream) if stream.chance(0.5) else ring(stream.between(4, 6))
    before, *later = (shortest_tables(without_a_cable(stream, fabric), stream.choice) for _ in range(3))
    if stream.chance(0.4):
        random_levels(stream, fabric, before)
    if stream.chance(0.3):
        fabric = without_a_cable(stream, fabric)
    blocks = [(guid, block) for guid in before.rows for block in range(before.ports.shape[1] // 4 + 1)]
    sources = [(*block, tables) for tables in later[: stream.between(1, 2)] for block in blocks]
    if not (sources := stream.shuffled(sources + sources[:2])[stream.below(3) :]):
        return
    writes, states = replayed(before, sources, 4)
    loops = transient_loops(fabric, before, writes)

    expected = forwarding_loops_state_by_state(fabric, before, states)
    found = [(x.lid, sorted(x.switches), x.started_ns, x.duration_ns) for x in loops if x.kind == "forwarding"]
    assert all(each in expected for each in found)
    assert [each[3] for each in found] == sorted((each[3] for each in expected), reverse=True)[:MOST_LOOPS]
    looping = [bool(check(fabric, tables).credit_loop) for tables in states]
    credit = [loop for loop in loops if loop.kind == "credit"]
    assert [loop.started_ns for loop in credit] == ([10 * looping.index(True) + 10] if any(looping) else [])
    assert all(looping[max(loop.started_ns, loop.started_ns + loop.duration_ns - 10) // 10 - 1] for loop in credit)


def loops_when_written(fabric, before, after, *switches, **more):
    writes, _ = replayed(before, [(fabric.node(switch).guid, 0, after) for switch in switches], 64)
    return [attrs.astuple(loop) for loop in transient_loops(fabric, before, writes, **more)]


def test_the_order_of_the_writes_decides_a_forwarding_loop():
    fabric = ring(3)
    before = shortest_tables(fabric)
    after = copied(before)
    point(fabric, before, "s0", "h2", "s1")
    point(fabric, after, "s1", "h2", "s0")
    lid = before.lids[guid_of(fabric, "h2")]
    assert loops_when_written(fabric, before, after, "s0", "s1") == []
    assert loops_when_written(fabric, before, after, "s1", "s2", "s0") == [("forwarding", lid, ("s0", "s1"), 10, 20)]
    between = [cable.a for cable in fabric.cables() if {cable.a.guid, cable.b.guid} == {*list(before.rows)[:2]}]
    assert loops_when_written(fabric, before, after, "s1", "s0", inactive=between) == []


def test_the_order_of_the_writes_decides_a_credit_loop():
    fabric = ring(3)
    before = shortest_tables(fabric)
    point(fabric, before, "s0", "h2", "s1")
    after = copied(before)
    point(fabric, before, "s1", "h0", "s2")
    point(fabric, after, "s2", "h1", "s0")
    assert check(fabric, before).sound and check(fabric, after).sound
    assert loops_when_written(fabric, before, after, "s1", "s2") == []
    loop = ("credit", before.lids[guid_of(fabric, "h1")], ("s0", "s1", "s2"), 20, 20)
    assert loops_when_written(fabric, before, after, "s0", "s2", "s0", "s1", "s0") == [loop]


def test_writes_may_lie_outside_the_tables():
    fabric = line(4)
    after = shortest_tables(fabric)
    kept = {guid: lid for guid, lid in after.lids.items() if lid < 5}
    before = attrs.evolve(after, rows=dict(list(after.rows.items())[:2]), ports=after.ports[:2, :5], lids=kept)
    places = [(guid, 0) for guid in after.rows] + [(0xDEAD, 0), (guid_of(fabric, "s0"), 44_800)]
    assert transient_loops(fabric, before, [Write(0, *place, bytes(64), b"\xff" * 64) for place in places]) == []


def test_no_traffic_flows_while_the_first_tables_are_written():
    fabric = ring(5)
    tables, nothing = shortest_tables(fabric), Tables({}, np.zeros((0, 1), np.uint8), {})
    empty = attrs.evolve(tables, ports=np.full_like(tables.ports, 255))
    writes, _ = replayed(empty, [(guid, 0, tables) for guid in tables.rows], 64)
    assert transient_loops(fabric, nothing, writes) == transient_loops(fabric, tables, []) == []
    [(kind, lid, switches, _, duration_ns)] = loops_when_written(fabric, tables, tables, "s0", "s1")
    assert (kind, lid, len(switches), duration_ns) == ("credit", None, 5, 10)
