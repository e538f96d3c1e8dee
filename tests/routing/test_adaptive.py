"""The groups of ar_updn and ar_ftree, against paths that networkx finds."""

import networkx as nx
import pytest

import emu
from emu.verify.permutations import permutation_bandwidth
from tests.routing.directors import deep_directors, flat_directors

TREES = [
    "fattree:radix=6,levels=3,shuffle=all",
    "fattree:radix=6,levels=2,parallel=3",
    "fattree:down=4x3x4,up=2x2",
    "rails:machines=16,rails=4,group=8,spines=4",
    *(f"fattree:radix=6,levels=3,cut={cut},drop={cut // 4},shuffle=all,seed={cut}" for cut in (1, 4, 7, 10, 12)),
    *(f"fattree:radix=8,levels=2,cut={cut},shuffle=all,seed={cut}" for cut in (1, 3, 6)),
]


both_engines = pytest.mark.parametrize("engine", ["ar_updn", "ar_ftree"])


def climbing_and_descending(fabric):
    """A switch's height is its distance from the hosts. A node of the graph also says whether a path still climbs."""
    cables = nx.Graph((cable.a.guid, cable.b.guid) for cable in fabric.cables())
    height = nx.multi_source_dijkstra_path_length(cables, {host.guid for host in fabric.hosts})
    graph = nx.MultiDiGraph()
    for switch in fabric.switches:
        for port, link in switch.links.items():
            if height[link.peer_guid] > height[switch.guid]:
                graph.add_edge((switch.guid, True), (link.peer_guid, True), port=port)
            elif height[link.peer_guid] < height[switch.guid]:
                for climbs in (True, False):
                    graph.add_edge((switch.guid, climbs), (link.peer_guid, False), port=port)
    return graph


def check_groups(fabric, engine):
    routing = emu.route(fabric, engine)
    fabric, tables, graph = routing.fabric, routing.tables, climbing_and_descending(routing.fabric)
    emu.check(fabric, tables).assert_sound()
    leaves = {link.peer_guid: host for host in fabric.hosts for link in host.links.values()}
    for host in leaves.values():
        hops = nx.shortest_path_length(graph, target=(host.guid, False))
        reached = [(leaf, True) for leaf in leaves if (leaf, True) in hops]
        for at in reached:
            onward = [(to, port) for _, to, port in graph.out_edges(at, "port") if hops.get(to) == hops[at] - 1]
            assert set(tables.output_ports(at[0], host.address(1).lid)) == {port for _, port in onward}
            reached += {to for to, _ in onward if to[0] != host.guid} - set(reached)


@both_engines
@pytest.mark.parametrize("spec", TREES)
def test_a_group_is_every_port_on_a_shortest_way_up_and_down(spec, engine):
    check_groups(emu.load_fabric(spec), engine)


@both_engines
@pytest.mark.parametrize("cut", [0, 3])
def test_so_it_is_under_directors(engine, cut):
    check_groups(flat_directors(8, 2, 6, uplinks=4, cut=cut), engine)
    check_groups(deep_directors(4, 2, 4, bundle=1, cut=cut // 3), engine)


@both_engines
@pytest.mark.parametrize("seed", range(6))
def test_the_choices_are_safe_and_hold_the_static_port_through_loss_after_loss(engine, seed):
    fabric = emu.load_fabric(f"fattree:radix=6,levels=3,shuffle=all,seed={seed}")
    routing = emu.route(fabric, engine)
    for cut in (3, 9, 20, 30):
        damaged = emu.load_fabric(f"fattree:radix=6,levels=3,shuffle=all,seed={seed},cut={cut}")
        routing = emu.route(damaged, engine, previous=routing)
        tables = routing.tables
        emu.check(routing.fabric, tables).assert_sound()
        for guid in tables.rows:
            assert all(tables.port(guid, lid) in tables.output_ports(guid, lid) for lid in tables.lids.values())


@pytest.mark.parametrize("spec", ["torus:5x4,parallel=2", "irregular:switches=15", "dragonfly+:groups=3", "mesh:1"])
def test_ar_updn_routes_any_fabric_on_one_lane(spec):
    routing = emu.route(emu.load_fabric(spec), "ar_updn")
    verdict = emu.check(routing.fabric, routing.tables)
    assert (verdict.sound, verdict.lanes, verdict.adaptive_switches > 0) == (True, 1, spec != "mesh:1")


@both_engines
def test_an_even_spread_carries_any_permutation_of_a_full_tree_at_full_rate(engine):
    routing = emu.route(emu.load_fabric("fattree:radix=6,levels=3"), engine)
    assert permutation_bandwidth(routing.fabric, routing.tables, samples=3) == 1


@both_engines
def test_ar_mode_0_keeps_fixed_paths_and_auto_never_adapts(engine):
    fabric = emu.load_fabric("fattree:radix=4,levels=2")
    assert emu.route(fabric, engine).tables.groups is not None
    assert emu.route(fabric, engine, emu.RoutingOptions(ar_mode=0)).tables.groups is None
    assert emu.route(fabric).tables.groups is None
