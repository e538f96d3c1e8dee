"""Cables of different rates."""

import pytest
from hypothesis import given, strategies as st

from emu.base.enums import Speed
from emu.fabric.generators import fat_tree
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import route
from emu.verify.changes import moved_pairs
from tests.routing.subnets import changed_entries, ready, relisted, sound, tangles, trunks, wired, without

TREE = "fattree:radix=8,levels=2"
TAPERED = fat_tree(down=[8, 8], up=4)


def slowed(fabric, *ends, width=1, speed=Speed.SDR):
    other = fabric.copy()
    for end in ends:
        cable = other.disconnect(end)
        other.connect(cable.a, cable.b, width, speed)
    return other


def routes_on(routing, end):
    cable, routes = routing.fabric.cable(end), sound(routing).channel_routes
    return routes[cable.a] + routes[cable.b]


@pytest.mark.parametrize(
    ("spec", "engine"),
    [(TREE, "auto"), (TREE, "ftree"), (TREE, "updn"), (TREE, "dfsssp"), ("torus:4x5", "auto"), ("torus:4x5", "lash")],
)
def test_a_very_slow_cable_is_left_idle_and_is_not_called_missing(spec, engine):
    healthy = ready(spec)
    fabric = slowed(healthy, cable := trunks(healthy)[3])
    routing = route(fabric, engine)
    assert routing.fabric is fabric and routes_on(routing, cable) == 0
    assert routing.missing_cables == [] and "1 slow cable is left idle" in routing.notes[-1]


@pytest.mark.parametrize("engine", ["auto", "ftree", "updn", "dfsssp"])
def test_a_cable_of_half_the_rate_carries_less(engine):
    healthy = ready(TAPERED)
    fabric, blind = slowed(healthy, "leaf-0:9", width=2, speed=Speed.EDR), route(healthy, engine)
    routing = route(fabric, engine)
    assert 0 < routes_on(routing, "leaf-0:9") <= 0.65 * routes_on(blind, "leaf-0:9")


def test_minhop_knows_no_rates():
    healthy = ready(TREE)
    assert changed_entries(route(healthy, "minhop"), route(slowed(healthy, "leaf-0:5"), "minhop")) == 0


def test_a_slow_spine_carries_nothing_and_is_still_reached():
    routing = route(slowed(ready(TREE), *(f"spine-0:{port}" for port in range(1, 9))))
    assert sum(routes_on(routing, f"spine-0:{port}") for port in range(1, 9)) == 0


def test_a_leaf_with_only_slow_uplinks_uses_them_all():
    ends = [f"leaf-0:{port}" for port in range(5, 9)]
    routing = route(slowed(ready(TREE), *ends))
    assert [routes_on(routing, end) for end in ends] == [56] * 4


def test_many_slow_cables_are_used_beside_one_fast_one():
    fabric = wired(*["a b"] * 13, *(f"h{side}{at} {side}" for side in "ab" for at in range(16)))
    routing = route(slowed(fabric, *(f"a:{port}" for port in range(2, 14)), width=1, speed=Speed.EDR))
    assert routes_on(routing, "a:1") < 256


@pytest.mark.parametrize("engine", ["auto", "updn", "dfsssp"])
def test_a_cable_that_slows_down_heals_as_a_loss_and_recovers_as_a_repair(engine):
    healthy = ready(TAPERED)
    first = route(healthy, engine)
    degraded = route(slowed(healthy, "leaf-0:9"), engine, previous=first)
    assert routes_on(degraded, "leaf-0:9") == 0
    assert changed_entries(route(without(healthy, "leaf-0:9"), engine, previous=first), degraded) == 0
    halved = route(slowed(healthy, "leaf-0:9", width=2, speed=Speed.EDR), engine, previous=first)
    assert 0 < routes_on(halved, "leaf-0:9") < routes_on(first, "leaf-0:9")
    for previous in (degraded, halved):
        assert changed_entries(first, route(healthy, engine, previous=previous)) == 0
    assert routes_on(route(without(degraded.fabric, "leaf-3:10"), engine, previous=degraded), "leaf-0:9") == 0


def test_healing_leaves_foreign_paths_on_a_cable_that_was_always_slow():
    fabric = slowed(ready(TREE), "leaf-0:5")
    foreign = Routing(fabric, route(fabric, "minhop").tables, engine="file")
    healed = route(without(fabric, "leaf-3:6"), previous=foreign)
    assert moved_pairs(fabric, foreign.tables, healed.fabric, healed.tables, 0).count == routes_on(foreign, "leaf-3:6")


@given(tangles(), st.randoms(use_true_random=False), st.sampled_from([1, 8]))
def test_any_mix_of_rates_is_sound_through_changes_whatever_the_order_of_discovery(fabric, random, lanes):
    options, routing = RoutingOptions(max_lanes=lanes), None
    for _ in range(3):
        for cable in trunks(fabric):
            if random.random() < 0.3:
                fabric = slowed(fabric, cable, width=random.choice([1, 4]), speed=random.choice(list(Speed)))
        fresh, routing = routing is None, route(fabric, "auto", options, routing)
        sound(routing)
        if fresh:
            other = relisted(fabric)
            assert route(other, "auto", options).tables.digest(other) == routing.tables.digest(fabric)
        if trunks(fabric) and random.random() < 0.5:
            fabric = without(fabric, random.choice(trunks(fabric)))
