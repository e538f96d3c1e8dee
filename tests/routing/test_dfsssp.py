import pytest
from hypothesis import given

from emu.fabric.generators import fat_tree, irregular, torus
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.registry import route
from emu.verify.checker import check
from tests.routing.subnets import ready, relisted, sound, tangles, wired


@given(tangles())
def test_any_fabric_is_sound_on_shortest_paths_whatever_its_order_and_lids(fabric):
    routing, other = route(fabric, "dfsssp"), relisted(fabric)
    assert sound(routing).detours == 0
    assert route(other, "dfsssp").tables.digest(other) == routing.tables.digest(fabric)


def test_an_intact_tree_is_loaded_evenly_on_one_lane():
    routing = route(ready(fat_tree(radix=8, levels=3, shuffle="all")), "dfsssp")
    assert (routing.lanes, sound(routing).max_channel_routes) == (1, 128 - 4)


def test_parallel_cables_share_the_load():
    fabric = wired(*["a b"] * 3, *(f"h{side}{at} {side}" for side in "ab" for at in range(6)))
    assert sound(route(fabric, "dfsssp")).max_channel_routes == 6 * 6 // 3


def test_the_busiest_link_carries_less_than_under_minhop():
    fabric = ready(irregular(24, hosts=3))
    local = check(fabric, route(fabric, "minhop").tables).max_channel_routes
    assert sound(route(fabric, "dfsssp")).max_channel_routes < 0.9 * local


def test_a_ring_needs_two_lanes():
    fabric = ready(torus([5]))
    assert sound(route(fabric, "dfsssp")).lanes == 2
    with pytest.raises(TooManyLanesError, match="dfsssp needs more than 1 lane"):
        route(fabric, "dfsssp", RoutingOptions(max_lanes=1))
