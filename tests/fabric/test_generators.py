import networkx as nx
import pytest
from hypothesis import given, strategies as st

from emu.base.errors import UsageError
from emu.fabric.diff import diff
from emu.fabric.generators import fat_tree, irregular, mesh, torus
from emu.fabric.graph import to_networkx


def switch_graph(fabric):
    return to_networkx(fabric).subgraph(switch.guid for switch in fabric.switches)


@pytest.mark.parametrize("wrap", [(True, True, True), (False, False, False), (True, False, True)])
def test_grids_have_the_shape_that_networkx_gives(wrap):
    grid = nx.grid_graph((2, 3, 4), periodic=wrap[::-1])
    fabric = torus((4, 3, 2), wrap=wrap, shuffle="all")
    cables = {frozenset(fabric.nodes[guid].name for guid in edge) for edge in switch_graph(fabric).edges()}
    assert cables == {frozenset("sw-" + "-".join(map(str, place)) for place in edge) for edge in grid.edges}


def test_parallel_cables_and_hosts():
    fabric = mesh((3, 2), parallel=(2, 1), hosts=3)
    assert (switch_graph(fabric).number_of_edges(), len(fabric.hosts)) == (4 * 2 + 3, 18)
    first = next(iter(fabric.nodes.values()))
    assert (first.name, first.address(1).guid) == ("host-0", first.guid + 1)


@pytest.mark.parametrize(
    ("radix", "levels", "parallel", "hosts", "switches"),
    [(8, 1, 1, 8, 1), (8, 2, 1, 32, 12), (8, 2, 2, 16, 6), (4, 4, 1, 32, 56), (24, 3, 1, 3456, 720)],
)
def test_a_tree_by_radix_fills_every_port(radix, levels, parallel, hosts, switches):
    fabric = fat_tree(radix, levels, parallel=parallel)
    assert (len(fabric.hosts), len(fabric.switches)) == (hosts, switches)
    assert all(sorted(switch.links) == list(range(1, radix + 1)) for switch in fabric.switches)
    assert max(fabric.hops_from(fabric.end("host-0")).values()) == 2 * levels


def test_a_tree_by_level():
    fabric = fat_tree(down=(4, 3, 2), up=(2, 1), parallel=(1, 2))
    peers = [fabric.nodes[link.peer_guid].name for _, link in sorted(fabric.node("spine-3").links.items())]
    assert peers == ["leaf-3", "leaf-4", "leaf-5", "core-1", "core-1"]


@given(seed=st.integers(0, 999), switches=st.integers(1, 30), degree=st.integers(2, 6))
def test_irregular_fabrics_are_connected(seed, switches, degree):
    graph = switch_graph(irregular(switches, degree=degree, seed=seed))
    assert nx.is_connected(graph) and max(count for _, count in graph.degree) <= degree


@given(seed=st.integers(0, 999), cut=st.integers(0, 8), drop=st.integers(0, 3))
def test_defects_leave_a_connected_part_of_the_intact_fabric(seed, cut, drop):
    intact, damaged = (
        torus((5, 5), seed=seed, shuffle="all"),
        torus((5, 5), seed=seed, shuffle="all", cut=cut, drop=drop),
    )
    assert nx.is_connected(to_networkx(damaged)) and damaged.node("host-0")
    assert set(damaged.cables()) <= set(intact.cables())
    assert len(damaged.switches) == len(damaged.hosts) == 25 - drop
    assert damaged.cable_count == torus((5, 5), seed=seed, drop=drop).cable_count - cut


def test_a_tree_loses_spines_before_leaves():
    assert len(fat_tree(8, drop=3, seed=5).hosts) == 32


def test_the_seed_alone_decides():
    assert torus((4, 4), shuffle="all", cut=2, seed=1) == torus((4, 4), shuffle="all", cut=2, seed=1)
    assert diff(torus((4, 4), shuffle="ports", seed=1), torus((4, 4), shuffle="ports", seed=2)).moved_cables
    assert torus((4, 4), shuffle="guids").node("sw-1-1").guid != torus((4, 4)).node("sw-1-1").guid


def test_more_defects_than_a_connected_fabric_can_have():
    assert torus((5,), cut=1).cable_count == 9
    with pytest.raises(UsageError, match="past 1 the fabric falls apart"):
        torus((5,), cut=2)
    with pytest.raises(UsageError, match="one must stay"):
        torus((5,), drop=5)
