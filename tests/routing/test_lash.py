import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies as st

from emu.base.errors import UsageError
from emu.routing import registry
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.engines import lash
from emu.verify.permutations import permutation_bandwidth
from tests.routing.subnets import changed_entries, exit_toward, ready, relisted, sound, tangles, trunks, wired, without


def route(fabric, previous=None, **options):
    return registry.route(fabric, "lash", RoutingOptions(**options), previous)


def digest(routing):
    return routing.tables.digest(routing.fabric)


def levels_between_hosts(routing):
    addresses = [host.address(1) for host in routing.fabric.hosts]
    return np.array([[routing.tables.level(a.guid, b.lid) for b in addresses] for a in addresses])


@pytest.mark.parametrize(
    ("spec", "lanes"),
    [
        ("mesh:5x4x3", 1),
        ("torus:4x4x3", 1),
        ("torus:7", 2),
        ("torus:6x6", 2),
        ("torus:8x8", 3),
        ("torus:5x5x5", 4),
        ("torus:7x6,cut=4,drop=1,hosts=2,parallel=2", 3),
        ("fattree:radix=6,levels=3", 1),
        ("irregular:switches=24", 3),
    ],
)
def test_shortest_paths_are_sound_on_few_lanes(spec, lanes):
    routing = route(ready(f"{spec},shuffle=all"))
    verdict = sound(routing)
    assert (verdict.detours, verdict.lanes) == (0, routing.lanes)
    assert routing.lanes <= lanes


@given(tangles(), st.sampled_from(["off", "links", "odometer"]), st.booleans(), st.booleans())
def test_any_fabric_is_sound_with_any_options(fabric, mesh, refit, even_layers):
    assert sound(route(fabric, mesh=mesh, refit=refit, even_layers=even_layers)).detours == 0


def test_a_subnet_without_hosts_is_routed():
    assert sound(route(ready("torus:5x5,hosts=0"))).lanes == 1


@given(tangles())
def test_the_odometer_ignores_order_and_lids_on_any_fabric(fabric):
    assert digest(route(fabric)) == digest(route(relisted(fabric)))


@pytest.mark.parametrize("spec", ["torus:6x6", "torus:7x6,cut=3,drop=1,hosts=2,parallel=2", "irregular:switches=24"])
def test_the_odometer_ignores_order_lids_and_the_managers_place(spec):
    fabric = ready(f"{spec},shuffle=all")
    moved = ready(relisted(fabric).subnet(fabric.end(fabric.hosts[-1])))
    assert digest(route(fabric)) == digest(route(moved))


def test_the_less_is_ordered_the_more_the_order_of_discovery_costs():
    orders = [relisted(ready("torus:8x7,shuffle=ports"), seed) for seed in range(8)]
    off, links, odometer = (
        [route(fabric, mesh=mesh, refit=False, max_lanes=15) for fabric in orders]
        for mesh in ("off", "links", "odometer")
    )
    assert [len(set(map(digest, routings))) for routings in (off, odometer)] == [8, 1]
    assert len({routing.lanes for routing in off}) > 1
    off_lanes, links_lanes, odometer_lanes = (sum(each.lanes for each in all_) for all_ in (off, links, odometer))
    assert off_lanes > links_lanes > odometer_lanes
    assert [routings[0].mesh_dims for routings in (off, links, odometer)] == [None, (8, 7), (8, 7)]


def test_both_directions_share_a_level():
    levels = levels_between_hosts(route(ready("torus:7x6,cut=3,hosts=2")))
    assert levels.any()
    assert np.array_equal(levels, levels.T)


def test_refitting_saves_lanes_on_the_same_paths():
    fabric = ready("torus:5x5x5")
    plain, refitted = route(fabric, refit=False), route(fabric)
    assert refitted.lanes < plain.lanes
    assert np.array_equal(plain.tables.ports, refitted.tables.ports)
    assert f"First fit took {plain.lanes} layers, and refitting left {refitted.lanes}." in refitted.notes


def test_layers_are_evened_out_unless_that_is_off():
    fabric = ready("torus:8x8")
    even, uneven = (
        np.bincount(levels_between_hosts(route(fabric, even_layers=flag))[np.triu_indices(64, 1)])
        for flag in (True, False)
    )
    assert even.max() < 1.1 * even.min()
    assert uneven.max() > 2 * uneven.min()


def test_the_better_nesting_is_kept_and_either_can_be_forced():
    fabric = ready("torus:8x6,cut=3,shuffle=all")
    best, fastest, slowest = (
        route(fabric, nesting=nesting, origin="first", refit=False)
        for nesting in ("best", "longest-fastest", "longest-slowest")
    )
    assert digest(fastest) != digest(slowest)
    assert digest(best) in (digest(fastest), digest(slowest))
    assert best.lanes == min(fastest.lanes, slowest.lanes)


def test_the_origin_matters_and_the_search_finds_a_good_one():
    fabric = ready("torus:8x8,cut=5,drop=1,shuffle=all")
    named = [route(fabric, origin=switch.guid, refit=False).lanes for switch in fabric.switches[::3]]
    search, *rules = (route(fabric, origin=origin, refit=False).lanes for origin in ("search", "first", "farthest"))
    assert search <= min(rules)
    assert search == min(named) < max(named)


def test_an_unknown_origin_is_an_error_unless_it_was_lost_in_service():
    fabric = ready("torus:5x5")
    with pytest.raises(UsageError, match='no node is named "nowhere"'):
        route(fabric, origin="nowhere")
    before = route(fabric, origin="sw-2-2")
    assert "The origin is sw-2-2" in before.notes[1]
    rest = fabric.copy()
    rest.remove("sw-2-2")
    after = route(ready(rest), before, origin="sw-2-2")
    assert "origin is gone" in after.warnings[0]
    sound(after)


def test_options_without_effect_are_reported():
    warnings = route(ready("irregular:switches=30"), origin="farthest", nesting="longest-slowest").warnings
    assert [warning.split(" has no effect")[0] for warning in warnings] == ["the origin", "the nesting"]


def test_past_the_lanes_the_whole_routing_comes_with_the_error():
    with pytest.raises(TooManyLanesError, match=r"need \d lanes .* the limit is 1") as caught:
        lash.route(ready("torus:8x8"), RoutingOptions(max_lanes=1))
    routing = caught.value.routing
    assert sound(routing).lanes == routing.lanes > 1
    assert routing.mesh_dims == (8, 8)


def test_parallel_cables_are_used_in_turn():
    routing = route(wired("h0 a", "a b", "a b", "a b", *(f"h{at} b" for at in range(1, 7))))
    assert Counter(exit_toward(routing, "a", f"h{at}") for at in range(1, 7)) == {2: 2, 3: 2, 4: 2}


def test_only_switches_with_hosts_need_layers():
    ring = [f"s{at} s{(at + 1) % 7}" for at in range(7)]
    assert sound(route(wired("h0 s0", "h1 s3", *ring))).lanes == 1


def test_a_cut_parallel_cable_moves_only_its_own_routes():
    fabric = ready("torus:6x5,parallel=3,hosts=2,shuffle=all")
    whole, cable = route(fabric), trunks(fabric)[5]
    used = sum(
        np.count_nonzero(whole.tables.ports[whole.tables.rows[guid]] == port) for guid, port in (cable.a, cable.b)
    )
    healed = route(without(fabric, cable), whole)
    sound(healed)
    assert changed_entries(whole, healed) == used


def test_healing_keeps_the_routes_that_are_still_shortest():
    fabric = ready("torus:8x6,shuffle=all")
    whole = route(fabric)
    damaged = without(fabric, trunks(fabric)[5])
    healed = route(damaged, whole)
    assert sound(healed).detours == 0
    assert 0 < changed_entries(whole, healed) < changed_entries(whole, route(damaged))
    assert digest(route(relisted(damaged), whole)) == digest(route(damaged, healed)) == digest(healed)
    assert digest(route(fabric, healed)) == digest(whole)


@pytest.mark.parametrize("group", ["torus-?x?[.-]*", "torus-12x12*", "torus-5x5x5*", "torus-6x6x6*", "torus-5x8x6*"])
def test_the_reference_tori_take_no_more_lanes_than_under_opensm(corpus, group):
    recorded = json.loads((corpus / "opensm.json").read_text())
    lanes = []
    for path in sorted((corpus / "tori").glob(group)):
        routing, peer = route(ready(path)), recorded[f"tori/{path.name}"]["lash+mesh"]
        assert sound(routing).detours == 0
        assert routing.lanes <= peer["lanes"]
        # The recorded figure is a mean over other permutations, which alone can move it by a hundredth.
        assert permutation_bandwidth(routing.fabric, routing.tables) > 0.98 * peer["permutation_bandwidth"]
        lanes.append(routing.lanes)
    assert np.mean(lanes) <= 85 / 20
