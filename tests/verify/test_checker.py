import collections
import itertools
import json

import attrs
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from emu.base.enums import NodeKind
from emu.base.errors import UnsoundError
from emu.fabric.groups import MulticastTables
from emu.fabric.lids import assign_lids
from emu.fabric.model import End, Fabric, Node
from emu.fabric.tables import ServiceLevels, Tables
from emu.verify import forwarding
from emu.verify.checker import check, check_with_other_levels
from emu.verify.lanes import on_one_level
from emu.verify.paths import Outcome, trace_path
from tests.verify.builders import (
    cabled,
    cell,
    dependency_graph,
    guid_of,
    host_ports,
    line,
    point,
    random_case,
    ring,
    shortest_tables,
)


def counts(verdict):
    return {(failure.to_switches, failure.outcome): failure.count for failure in verdict.failures}


def assert_equals_naive_walk(fabric, tables, inactive=()):
    verdict, hosts = check(fabric, tables, inactive=inactive), host_ports(fabric)
    paths = [trace_path(fabric, tables, a, b, inactive=inactive) for a, b in itertools.permutations(hosts, 2)]
    live = fabric.copy()
    for cable in fabric.cables():
        if cable.a in inactive or cable.b in inactive:
            live.disconnect(cable)
    homes = {live.cable(host).b.guid for host in host_ports(live)}
    to_switches = [trace_path(fabric, tables, a, b, inactive=inactive) for a in homes for b in fabric.switches]
    failed = [(path.destination.port == 0, path.outcome) for path in paths + to_switches if not path.delivered]
    if all(outcome is Outcome.UNKNOWN for _, outcome in failed):
        back = [trace_path(fabric, tables, a, b, inactive=inactive) for a in fabric.switches for b in hosts]
        ignored = {Outcome.DELIVERED, *(outcome for _, outcome in failed)}
        failed += [(True, path.outcome) for path in back if path.outcome not in ignored]
    assert counts(verdict) == collections.Counter(failed)
    assert all(path.outcome is failure.outcome for failure in verdict.failures for path in failure.examples)

    good = [path for path in paths if path.delivered]
    assert verdict.mean_hops == sum(path.hops for path in good) / max(1, len(good))
    assert verdict.max_hops == max((path.hops for path in good), default=0)
    assert verdict.lanes == max(1, len({lane for path in good for lane in path.lanes} - {None}))
    compute = [p for p in good if not any(fabric.nodes[e.guid].is_aggregation_node for e in (p.source, p.destination))]
    load = collections.Counter(cable.a for path in compute for cable in path.cables[1:-1])
    assert {end: routes for end, routes in verdict.channel_routes.items() if routes} == load
    assert verdict.detours == sum(p.hops > live.hops_from(p.cables[0].b)[p.cables[-1].a.guid] for p in compute)
    assert all(path.hops > fewest for path, fewest in verdict.detour_examples)

    graph = dependency_graph(paths)
    assert (verdict.credit_loop is None) == nx.is_directed_acyclic_graph(graph)
    if verdict.credit_loop:
        cycle = [(channel.sender, channel.lane) for channel in verdict.credit_loop]
        assert nx.is_path(graph, [*cycle, cycle[0]])
    assert verdict.sound == (not verdict.problems)
    json.dumps([verdict.to_json(), verdict.warnings])


@settings(max_examples=4 * settings().max_examples)
@given(st.integers(0, 1 << 32))
def test_every_figure_equals_a_walk_of_each_pair(seed):
    stream, fabric, tables = random_case(seed)
    inactive = {cable.b for cable in fabric.cables() if stream.chance(0.1)} if stream.chance(0.3) else ()
    if stream.chance(0.2):
        tables.unknown = np.random.default_rng(seed).random(tables.ports.shape) < 0.05
    if stream.chance(0.2):
        tables.lids[stream.choice(list(tables.lids))] = stream.choice([0, 1, 4000])
    if stream.chance(0.1):
        del tables.rows[stream.choice(list(tables.rows))]
    with pytest.MonkeyPatch.context() as patch:
        if stream.chance(0.5):  # take the ways of a large fabric
            patch.setattr(forwarding, "_BATCH_ENTRIES", 1)
            patch.setattr(forwarding, "_LEAST_BATCH", 3)
            patch.setattr(forwarding, "_FEW_FLOWS", 0)
        assert_equals_naive_walk(fabric, tables, inactive)


def test_a_line_is_sound():
    fabric = line(4)
    verdict = check(fabric, shortest_tables(fabric))
    verdict.assert_sound()
    assert (verdict.pairs, verdict.lanes, verdict.max_hops, verdict.detours) == (12, 1, 3, 0)
    assert verdict.mean_hops == 20 / 12
    assert verdict.load.busiest(2) == [(fabric.end("s1:3"), 4), (fabric.end("s2:2"), 4)]
    assert verdict.to_json()["credit_loop"] is None
    assert verdict.warnings == []


def test_a_credit_loop_is_named_link_by_link():
    fabric = ring(5)
    verdict = check(fabric, shortest_tables(fabric))
    loop = verdict.to_json()["credit_loop"]
    assert len(loop) == 5 and verdict.unreachable_pairs == 0
    assert [link["to"]["node"] for link in loop] == [link["from"]["node"] for link in loop[1:] + loop[:1]]
    with pytest.raises(UnsoundError, match=r"credit loop runs through s0:\d \(VL0\) -> "):
        verdict.assert_sound()


def ring_on_two_lanes():
    """The paths through s0 have a lane of their own."""
    fabric = ring(5)
    tables = shortest_tables(fabric)
    levels = np.zeros((2, tables.ports.shape[1]), np.uint8)
    levels[0, tables.lids[guid_of(fabric, "h4")]] = levels[1, tables.lids[guid_of(fabric, "h1")]] = 1
    tables.service_levels = ServiceLevels({guid_of(fabric, "h1"): 0, guid_of(fabric, "h4"): 1}, levels)
    return fabric, tables


def test_a_second_lane_breaks_the_loop():
    verdict = check(*ring_on_two_lanes())
    assert verdict.sound and verdict.lanes == 2


def test_levels_that_share_a_lane_close_the_loop_again():
    fabric, tables = ring_on_two_lanes()
    tables.sl_to_vl = dict.fromkeys(tables.rows, np.full((13, 13, 16), 3, np.uint8))
    verdict = check(fabric, tables)
    assert verdict.lanes == 1 and {channel.lane for channel in verdict.credit_loop} == {3}


def test_lane_15_drops_data():
    fabric, tables = ring_on_two_lanes()
    tables.sl_to_vl[fabric.node("s0").guid] = np.tile(np.array([0] + [15] * 15, np.uint8), (13, 13, 1))
    verdict = check(fabric, tables)
    assert counts(verdict) == {(False, Outcome.DROPPED): 2}
    assert "maps SL 1 to VL15" in verdict.problems[0]


@pytest.mark.parametrize(
    ("port", "outcome", "words"),
    [
        (255, Outcome.NO_ENTRY, "s1 has no entry for LID"),
        (9, Outcome.UNCABLED_PORT, "to port 9, which has no cable"),
        (99, Outcome.UNCABLED_PORT, "to port 99, which it does not have"),
        (0, Outcome.WRONG_PORT, "is delivered to s1:0"),
        ("h1", Outcome.WRONG_PORT, "is delivered to h1:1"),
        ("s0", Outcome.LOOP, "goes round in a loop: s0:2 -> s1:2"),
    ],
)
def test_each_bad_entry_is_named(port, outcome, words):
    fabric = line(3)
    tables = shortest_tables(fabric)
    point(fabric, tables, "s1", "h2", port)
    verdict = check(fabric, tables)
    assert counts(verdict) == {(False, outcome): 2}
    assert verdict.looping_pairs == 2 * (outcome is Outcome.LOOP)
    assert "h0:1 to h2:1" in verdict.problems[0] and words in verdict.problems[0]


def test_a_switch_must_take_its_own_lid():
    fabric = line(3)
    tables = shortest_tables(fabric)
    point(fabric, tables, "s2", "s2", 255)
    verdict = check(fabric, tables)
    assert (verdict.sound, verdict.unreachable_pairs, verdict.unreachable_switches) == (False, 0, 3)


def test_bad_entries_that_no_packet_meets_are_a_warning():
    fabric = cabled(3, [(0, 1), (1, 2)], [0, 0])
    tables = shortest_tables(fabric)
    point(fabric, tables, "s1", "s0", "s2")
    verdict = check(fabric, tables)
    assert (verdict.sound, verdict.stray_entries, verdict.looping_entries) == (True, 0, 2)
    assert "which no host's path meets" in verdict.warnings[0]


def test_a_switch_must_be_able_to_answer_every_host():
    fabric = cabled(3, [(0, 1), (1, 2)], [0, 0])
    tables = shortest_tables(fabric)
    point(fabric, tables, "s2", "h1", 7)
    verdict = check(fabric, tables)
    assert (verdict.sound, verdict.unreachable_pairs, verdict.unreachable_switches) == (False, 0, 1)
    assert verdict.problems[0].startswith("1 route from a switch back to a host unreachable")


def test_pairs_behind_a_doubtful_entry_are_unknown():
    fabric = line(3)
    tables = shortest_tables(fabric)
    tables.unknown = np.zeros(tables.ports.shape, bool)
    tables.unknown[cell(fabric, tables, "s1", "h2")] = True
    verdict = check(fabric, tables)
    assert (verdict.sound, verdict.unreachable_pairs, verdict.unknown_pairs) == (False, 0, 2)


def test_missing_and_shared_lids_are_named():
    fabric = line(4)
    tables = shortest_tables(fabric)
    del tables.lids[guid_of(fabric, "h0")]
    lid = tables.lids[guid_of(fabric, "h1")] = tables.lids[guid_of(fabric, "h2")]
    verdict = check(fabric, tables)
    assert counts(verdict) == {(False, Outcome.NO_LID): 3, (False, Outcome.WRONG_PORT): 3}
    assert verdict.ports_without_lid == [fabric.end("h0")]
    assert verdict.shared_lids == {lid: [fabric.end("h1"), fabric.end("h2")]}


def test_an_inactive_host_cable_cuts_both_ways():
    fabric = line(3)
    verdict = check(fabric, shortest_tables(fabric), inactive=[fabric.end("s0:1")])
    assert counts(verdict) == {(False, Outcome.INACTIVE_CABLE): 4}


def test_a_path_of_64_hops_is_too_long():
    fabric = cabled(65, itertools.pairwise(range(65)), [0, 63, 64])
    verdict = check(fabric, shortest_tables(fabric))
    assert (counts(verdict)[False, Outcome.TOO_LONG], verdict.max_hops, verdict.detours) == (2, 63, 0)


def test_hosts_with_no_switch():
    fabric = Fabric()
    fabric.add(Node(16, NodeKind.HOST, "a", 1))
    assert check(fabric, Tables.empty(fabric)).sound
    fabric.connect("a", fabric.add(Node(32, NodeKind.HOST, "b", 1)))
    assert counts(check(fabric, Tables.empty(fabric))) == {(False, Outcome.NO_LID): 2}
    assign_lids(fabric)
    assert check(fabric, Tables.empty(fabric)).sound
    assert check(fabric, Tables.empty(fabric), inactive=[End(16, 1)]).unreachable_pairs == 2


def test_switches_with_no_host():
    fabric = cabled(2, [(0, 1)], [])
    assert check(fabric, Tables.empty(fabric)).sound


def test_multicast_may_close_a_credit_loop_with_the_second_set_of_sls():
    fabric = ring(5)
    on_sl_0 = shortest_tables(line(5))  # the ring's last cable is unused
    left_out = {"s1": 3, "s2": 2}  # the multicast tree leaves out another cable
    tree = {switch.guid: {0xC000: frozenset(switch.links) - {left_out.get(switch.name)}} for switch in fabric.switches}
    on_sl_0 = attrs.evolve(on_sl_0, multicast=MulticastTables(tree))
    on_sl_1 = on_one_level(on_sl_0, 1)
    assert check(fabric, on_sl_1).sound and check(fabric, on_sl_0).multicast.closes_credit_loop
    verdict = check_with_other_levels(fabric, on_sl_1, on_sl_0)
    assert not verdict.sound and verdict.multicast.closes_credit_loop
