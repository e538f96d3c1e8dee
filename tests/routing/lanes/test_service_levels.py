import pytest
from hypothesis import given

from emu.base.errors import RoutingError
from emu.routing.contract import RoutingOptions
from emu.routing.engines import minhop
from emu.routing.lanes import bundles as turns, service_levels
from emu.routing.lanes.service_levels import layer_tables
from emu.routing.topology import Topology
from emu.verify.checker import check
from tests.routing.subnets import ready, sound, tangles, wired


def layered(fabric, **limits):
    routing = minhop.route(fabric, RoutingOptions())
    routing.tables.service_levels, routing.lanes = layer_tables(
        Topology.in_guid_order(fabric), routing.tables, **limits
    )
    return routing


@given(tangles())
def test_any_tables_become_sound_and_get_levels_only_if_they_need_them(fabric):
    looped = check(fabric, minhop.route(fabric, RoutingOptions()).tables).credit_loop is not None
    routing = layered(fabric)
    sound(routing)
    assert (routing.lanes > 1) == (routing.tables.service_levels is not None) == looped


def test_routes_may_differ_for_the_hosts_of_one_switch():
    routing = layered(ready("torus:6x4,hosts=3,parallel=2x1,shuffle=all"))
    assert sound(routing).lanes == routing.lanes > 1


def test_paths_from_switches_without_hosts_need_no_layer():
    assert layered(wired("h0 a", "h1 c", "a b", "b c", "c d", "d e", "e a")).lanes == 1


def test_a_hopeless_case_is_given_up():
    routing = layered(ready("torus:6x6,shuffle=all"), max_lanes=1)
    assert routing.lanes > 1
    assert routing.tables.service_levels is None


def test_the_head_start_for_large_trees_is_sound(monkeypatch):
    monkeypatch.setattr(service_levels, "_FEWEST_TURNS", 0)
    assert sound(layered(ready("fattree:radix=6,levels=3,cut=25,shuffle=all"))).lanes > 1


def test_a_forwarding_loop_is_refused():
    fabric = wired("h0 a", "a b", "b c", "h1 c")
    tables = minhop.route(fabric, RoutingOptions()).tables
    tables.ports[tables.rows[fabric.node("b").guid], fabric.node("h1").address(1).lid] = 1
    with pytest.raises(RoutingError, match="forwarding loop"):
        layer_tables(Topology.in_guid_order(fabric), tables)


def test_too_many_paths_are_refused(monkeypatch):
    monkeypatch.setattr(turns, "_MOST_LISTED_HOPS", 100)
    with pytest.raises(RoutingError, match="49 paths of up to 3 hops are too many"):
        layered(ready("torus:7"))
