import pytest
from hypothesis import given, strategies as st

from emu.base.errors import RoutingError
from emu.fabric.generators import fat_tree, torus
from emu.routing.contract import RoutingOptions
from emu.routing.registry import route
from tests.routing.subnets import exit_toward, ready, relisted, sound, tangles, wired


def guids(fabric, role):
    return tuple(switch.guid for switch in fabric.switches if switch.name.startswith(role))


@given(tangles())
def test_any_fabric_is_sound_on_one_lane_whatever_its_order_and_lids(fabric):
    routing, other = route(fabric, "updn"), relisted(fabric)
    assert routing.lanes == sound(routing).lanes == 1
    assert route(other, "updn").tables.digest(other) == routing.tables.digest(fabric)


@given(tangles(), st.data())
def test_any_roots_are_sound(fabric, data):
    roots = data.draw(st.lists(st.sampled_from(guids(fabric, "s")), min_size=1, unique=True))
    routing = route(fabric, "updn", RoutingOptions(roots=tuple(roots)))
    sound(routing)
    assert set(routing.roots) == set(roots)


def test_a_tree_gets_its_roots_shortest_paths_and_an_even_load():
    fabric = ready(fat_tree(radix=6, levels=3, shuffle="all"))
    routing = route(fabric, "updn")
    verdict = sound(routing)
    assert set(routing.roots) == set(guids(fabric, "core"))
    assert (verdict.detours, verdict.max_channel_routes) == (0, 54 - 3)


def test_neither_a_host_on_a_spine_nor_an_empty_leaf_upsets_a_tree():
    fabric = fat_tree(radix=8, levels=3)
    for host in range(124, 128):
        fabric.remove(f"host-{host}")
    fabric.node("spine-0").port_count += 1
    fabric.disconnect("host-9")
    fabric.connect("host-9:1", "spine-0:9")
    assert sound(route(ready(fabric), "updn")).max_channel_routes < 1.3 * 124


def test_no_path_passes_through_the_bottom_of_a_ring():
    fabric = wired("a b", "b c", "c d", "d e", "e f", "f a", "hc c", "he e")
    routing = route(fabric, "updn", RoutingOptions(roots=guids(fabric, "a")))
    assert (exit_toward(routing, "c", "he"), sound(routing).max_hops) == (1, 4)
    assert "2 of the 2 paths" in routing.notes[0]


def test_roots_that_are_not_there_are_reported():
    fabric = ready(torus([3, 3]))
    assert "left out 1 root" in route(fabric, "updn", RoutingOptions(roots=(7, *guids(fabric, "sw-0")))).warnings[0]
    with pytest.raises(RoutingError, match="no switch of this subnet among the 1 root given"):
        route(fabric, "updn", RoutingOptions(roots=(7,)))
