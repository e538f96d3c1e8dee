import numpy as np
import pytest
from hypothesis import given, strategies as st

from emu.base.randomness import Stream
from emu.fabric.generators import fat_tree
from emu.routing import registry
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.topology import Topology
from tests.routing.test_ftree import add_aggregation_nodes, add_host, assert_sound, cable, ftree, subnet, trunks


def without(routing, *cables):
    fabric = routing.fabric.copy()
    for lost in cables:
        fabric.disconnect(lost)
    return fabric


def entries_over(routing, lost):
    """By [row, LID], whether the path from that entry on takes the cable."""
    topology = Topology.in_guid_order(routing.fabric)
    ports = routing.tables.ports[[routing.tables.rows[guid] for guid in topology.index]]
    rows, lids = np.indices(ports.shape)
    over = np.zeros(ports.shape, bool)
    for end in (lost.a, lost.b):
        over[topology.index[end.guid]] = ports[topology.index[end.guid]] == end.port
    peers = topology.peers[rows, ports]
    ahead = np.where(peers < 0, rows, peers)
    while not np.array_equal(grown := over | over[ahead, lids], over):
        over = grown
    return over


@pytest.mark.parametrize("shape", [{"radix": 4, "levels": 3}, {"down": (4, 4), "up": 2, "parallel": 2}])
def test_any_one_cut_changes_at_most_twice_the_entries_that_used_it(shape):
    before = ftree(subnet(fat_tree(**shape, shuffle="all")))
    for lost in trunks(before.fabric):
        after = ftree(without(before, lost), before)
        assert_sound(after)
        assert 0 < (after.tables.ports != before.tables.ports).sum() <= 2 * entries_over(before, lost).sum()


def test_a_cut_at_each_level_of_a_large_tree_sends_few_blocks_again():
    before = ftree(subnet(fat_tree(24, 3)))
    for names in (("leaf-0", "spine-0"), ("spine-100", "core-50")):
        near, far = map(before.fabric.node, names)
        lost = before.fabric.cable((near, next(p for p, link in near.links.items() if link.peer_guid == far.guid)))
        changed = ftree(without(before, lost), before).tables.ports != before.tables.ports
        assert np.logical_or.reduceat(changed, np.arange(0, changed.shape[1], 64), axis=1).mean() < 0.1
        assert changed.sum() <= 2 * entries_over(before, lost).sum()


def test_the_same_fabric_keeps_its_tables_and_a_repair_restores_them():
    first = ftree(subnet(fat_tree(6, 3, cut=3)))
    healed = ftree(without(first, trunks(first.fabric)[5]), first)
    assert np.array_equal(ftree(first.fabric, first).tables.ports, first.tables.ports)
    assert np.array_equal(ftree(healed.fabric, healed).tables.ports, healed.tables.ports)
    assert np.array_equal(ftree(first.fabric, healed).tables.ports, first.tables.ports)


def test_a_lost_host_changes_no_other_entry_and_leaves_its_place_in_the_order():
    before = ftree(subnet(fat_tree(8, 2)))
    fabric = before.fabric.copy()
    lost = fabric.remove("host-5").address(1)
    after = ftree(fabric, before)
    assert set(np.nonzero(after.tables.ports != before.tables.ports)[1]) == {lost.lid}
    assert after.host_order == [None if guid == lost.guid else guid for guid in before.host_order]


def test_new_options_route_afresh():
    fabric = subnet(fat_tree(down=(4, 4), up=2, parallel=2))
    assert np.array_equal(
        ftree(fabric, ftree(fabric), climb="port").tables.ports, ftree(fabric, climb="port").tables.ports
    )


def test_foreign_paths_that_still_arrive_are_kept():
    theirs = registry.route(subnet(fat_tree(6, 2, shuffle="all")), "minhop")
    lost = trunks(theirs.fabric)[0]
    healed = ftree(without(theirs, lost), Routing(theirs.fabric, theirs.tables))
    assert_sound(healed)
    old = theirs.tables.ports[[theirs.tables.rows[guid] for guid in healed.tables.rows]]
    assert not ((healed.tables.ports != old) & ~entries_over(theirs, lost)).any()


@pytest.mark.parametrize("engine", ["minhop", "noise"])
def test_unsound_foreign_tables_are_made_sound(engine):
    fabric = fat_tree(6, 3, shuffle="all")
    add_aggregation_nodes(fabric)
    theirs = registry.route(subnet(fabric), "minhop", RoutingOptions())
    if engine == "noise":
        theirs.tables.ports[:] = np.random.default_rng(0).integers(0, 9, theirs.tables.ports.shape)
    assert_sound(ftree(without(theirs, trunks(theirs.fabric)[0]), Routing(theirs.fabric, theirs.tables)))


SHAPES = [
    {"radix": 4, "levels": 3},
    {"radix": 6, "levels": 2},
    {"down": (2, 3, 2), "up": (2, 2), "parallel": (2, 1)},
    {"down": (2, 2, 2, 2), "up": 2},
]


@given(st.sampled_from(SHAPES), st.integers(0, 1 << 30))
def test_it_stays_sound_through_any_run_of_losses(shape, seed):
    stream, fabric = Stream(seed, "losses"), fat_tree(**shape, shuffle="all", seed=seed)
    if stream.chance(0.5):
        add_aggregation_nodes(fabric)
    if stream.chance(0.5):
        add_host(fabric, stream.choice(fabric.switches))
        cable(fabric, *stream.sample(fabric.switches, 2))
    routing = ftree(subnet(fabric))
    for _ in range(4):
        fabric = routing.fabric.copy()
        for lost in stream.sample(trunks(fabric), min(len(trunks(fabric)), stream.between(1, 7))):
            fabric.disconnect(lost)
        if stream.chance(0.3) and len(fabric.switches) > 1:
            fabric.remove(stream.choice(fabric.switches))
        fabric.origin = max((fabric.end(node) for node in fabric.switches), key=lambda end: len(fabric.hops_from(end)))
        routing = ftree(subnet(fabric), routing)
        assert_sound(routing)
        assert_sound(ftree(routing.fabric, routing, climb="port"))
