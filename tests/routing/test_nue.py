import numpy as np
import pytest
from hypothesis import given, strategies as st

from emu.routing.contract import Routing, RoutingOptions
from emu.routing.engines.nue import engine, search
from emu.routing.registry import route
from emu.verify.changes import moved_pairs
from emu.verify.checker import check
from emu.verify.permutations import permutation_bandwidth
from tests.routing.subnets import changed_entries, ready, relisted, sound, tangles, trunks, without

IRREGULAR = "irregular:30,degree=4,hosts=2"


def nue(fabric, lanes, previous=None):
    routing = route(fabric, "nue", RoutingOptions(max_lanes=lanes), previous)
    assert sound(routing).lanes <= routing.lanes <= lanes
    return routing


def bandwidth(routing):
    return permutation_bandwidth(routing.fabric, routing.tables)


@given(tangles(), st.sampled_from([1, 1, 2, 15]), st.integers(0, 99))
def test_any_fabric_fits_any_lanes_before_and_after_a_loss_in_any_order_of_discovery(fabric, lanes, cut):
    routing, other = nue(fabric, lanes), relisted(fabric)
    assert nue(other, lanes).tables.digest(other) == routing.tables.digest(fabric)
    if cables := trunks(fabric):
        nue(without(fabric, cables[cut % len(cables)]), lanes, routing)


@pytest.mark.parametrize("spec", [IRREGULAR, "torus:6x6,cut=3,shuffle=all"])
def test_one_lane_beats_updn_and_two_come_near_to_shortest_paths(spec):
    fabric = ready(spec)
    one, two, plenty = (nue(fabric, lanes) for lanes in (1, 2, 8))
    assert sound(one).detours > sound(two).detours >= sound(plenty).detours == 0
    assert bandwidth(one) > 1.04 * bandwidth(route(fabric, "updn"))
    assert bandwidth(two) > 0.98 * bandwidth(route(fabric, "auto"))
    pairs = sound(one).host_ports * (sound(one).host_ports - 1)
    assert f"On 1 lane, {sound(one).detours:,} of the {pairs:,} paths between hosts take a detour." in one.notes


def test_no_more_lanes_are_taken_than_the_paths_call_for():
    assert nue(ready("fattree:radix=4,levels=3"), 8).tables.service_levels is None
    assert nue(ready("torus:9"), 8).lanes == 2


def test_stranded_switches_are_rescued(monkeypatch):
    rescue, rescued = search._rescued, []

    def watched(channels, open_turns, batch, trees, safe):
        rescued.append(np.count_nonzero(search.stranded(channels, trees)))
        return rescue(channels, open_turns, batch, trees, safe)

    monkeypatch.setattr(search, "_rescued", watched)
    nue(ready("irregular:70,degree=3"), 2)
    assert sum(rescued)


@pytest.mark.parametrize(("spec", "lanes"), [(IRREGULAR, 1), (IRREGULAR, 2), ("torus:6x6,hosts=2,parallel=2", 1)])
def test_a_loss_moves_little_more_than_the_paths_that_crossed_it_and_a_repair_undoes_it(spec, lanes):
    fabric = ready(spec)
    first = nue(fabric, lanes)
    assert nue(fabric, lanes, first).tables.digest(fabric) == first.tables.digest(fabric)
    loads, crossed, moved = check(fabric, first.tables).channel_routes, 0, 0
    for cable in trunks(fabric)[::13]:
        healed = nue(without(fabric, cable), lanes, first)
        crossed += loads.get(cable.a, 0) + loads.get(cable.b, 0)
        moved += moved_pairs(fabric, first.tables, healed.fabric, healed.tables, 0).count
    assert 0 < crossed <= moved < 1.5 * crossed
    assert changed_entries(first, nue(fabric, lanes, healed)) == 0


def test_healing_still_keeps_most_entries_when_the_old_orders_do_not_serve(monkeypatch):
    fabric = ready(IRREGULAR)
    first = nue(fabric, 2)
    monkeypatch.setattr(engine, "fit_around", lambda *_: None)
    assert changed_entries(first, nue(without(fabric, trunks(fabric)[0]), 2, first)) < first.tables.ports.size / 10


@pytest.mark.parametrize(("maker", "kept"), [("updn", True), ("minhop", False)])
def test_foreign_tables_stay_as_far_as_they_are_safe(maker, kept):
    fabric = ready(IRREGULAR)
    foreign = Routing(fabric, route(fabric, maker).tables, engine="file")
    changed = changed_entries(foreign, nue(fabric, 1, foreign))
    assert (changed == 0) == kept and changed < foreign.tables.ports.size / 4


def test_old_tables_with_a_forwarding_loop_are_mended():
    fabric = ready("torus:5")
    old = route(fabric, "minhop")
    old.tables.ports[:] = 1
    nue(fabric, 1, old)


def test_a_slower_cable_carries_less():
    fabric = ready(IRREGULAR)
    cable = trunks(fabric)[3]
    before = sound(nue(fabric, 2)).channel_routes[cable.a]
    fabric.disconnect(cable)
    fabric.connect(cable.a, cable.b, width=cable.width // 2, speed=cable.speed)
    assert sound(nue(fabric, 2)).channel_routes.get(cable.a, 0) < 0.8 * before
