import pytest
from hypothesis import given

from emu.fabric.generators import fat_tree, irregular, torus
from emu.routing.contract import RoutingOptions, TooManyLanesError
from emu.routing.registry import route
from emu.verify.checker import check
from tests.routing.subnets import changed_entries, exit_toward, ready, relisted, sound, tangles, trunks, wired, without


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


@pytest.mark.parametrize("with_compute_list", [False, True])
@pytest.mark.parametrize("cables", [2, 3])
def test_the_routes_to_each_class_of_hosts_are_spread_by_themselves(cables, with_compute_list):
    # Taken in the order of their ports, all the I/O nodes would be reached over one cable.
    names = [f"h{at}" for at in range(cables * cables)]
    fabric = wired(*["a b"] * cables, "hx a", *(f"{name} b" for name in names))
    classes = [names[at::cables] for at in range(2)]
    io_nodes, compute_nodes = (tuple(fabric.node(name).guid for name in some) for some in classes)
    routing = route(
        fabric, "dfsssp", RoutingOptions(io_nodes=io_nodes, compute_nodes=compute_nodes * with_compute_list)
    )
    for some in classes[: 1 + with_compute_list]:
        assert len({exit_toward(routing, "a", name) for name in some}) == cables
    exits = [exit_toward(routing, "a", name) for name in names]
    assert set(map(exits.count, exits)) == {cables} and sound(routing).sound and not routing.warnings


def test_classes_are_kept_after_a_loss_and_strangers_are_named():
    fabric = ready(fat_tree(radix=8))
    options = RoutingOptions(io_nodes=(fabric.hosts[4].guid, fabric.hosts[8].guid, 0x77))
    before = route(fabric, "dfsssp", options)
    assert before.warnings == ["dfsssp found no host for 1 I/O node given, such as 0x0000000000000077"]
    assert changed_entries(before, route(fabric, "dfsssp", options, before)) == 0
    assert sound(route(without(fabric, trunks(fabric)[0]), "dfsssp", options, before)).detours == 0
    assert "--io-nodes" in route(fabric, "minhop", options).warnings[0]
