import functools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given

import emu
from emu.fabric.parts import without_cables
from emu.routing.topology import UNREACHABLE, Topology
from tests.routing.subnets import relisted, tangles, trunks, wired


def test_ports_are_grouped_by_neighbour_without_self_cables():
    topology = Topology.in_list_order(wired("a b", "a a", "a c", "b a", "h a"))
    assert topology.ports_to == [{1: [1, 5], 2: [4]}, {0: [1, 2]}, {0: [1]}]
    assert topology.peers[0, [0, 1, 2, 3, 4, 5, 6, 255]].tolist() == [-1, 1, -1, -1, 2, 1, -1, -1]


def test_each_port_of_a_host_is_listed_by_switch_and_port():
    topology = Topology.in_list_order(wired("a b", "h1 b", "h1 a", "h2 a"))
    assert [(host.switch, host.switch_port, host.node.name) for host in topology.hosts] == [
        (0, 2, "h1"),
        (0, 3, "h2"),
        (1, 2, "h1"),
    ]
    assert len({host.lid for host in topology.hosts}) == 3


@given(tangles())
def test_hops_agree_with_networkx(fabric):
    topology = Topology.in_guid_order(fabric)
    graph = nx.empty_graph(len(topology))
    graph.add_edges_from((topology.index[cable.a.guid], topology.index[cable.b.guid]) for cable in trunks(fabric))
    assert np.array_equal(topology.hops, nx.floyd_warshall_numpy(graph))


def test_switches_that_no_path_joins_are_unreachable():
    fabric = wired("a b", "b c")
    fabric.disconnect("c:1")
    assert Topology.in_list_order(fabric).hops[0].tolist() == [0, 1, UNREACHABLE]


def test_guid_order_ignores_the_switch_list():
    fabric = wired("a b", "b c", "c d", "d e")
    other = relisted(fabric)
    assert Topology.in_guid_order(other).index == Topology.in_guid_order(fabric).index
    assert Topology.in_list_order(other).index != Topology.in_list_order(fabric).index


def test_local_tables_hold_only_the_last_step():
    topology = Topology.in_list_order(wired("a b", "h b"))
    tables = topology.local_tables()
    lids = [*topology.switch_lids, topology.hosts[0].lid]
    assert tables.ports[:, lids].tolist() == [[0, 255, 255], [255, 0, 2]]


def test_hosts_use_the_service_levels_of_their_switch():
    topology = Topology.in_list_order(wired("a b", "h1 a", "h2 b"))
    service = topology.service_levels(np.array([[0, 3], [0, 5]], np.uint8))
    assert [service.level(host.guid, 1) for host in topology.hosts] == [3, 5]


@pytest.mark.parametrize("lost", ["host-3:1", "leaf-1:3"])
def test_a_topology_that_is_reused_after_a_loss_keeps_nothing_stale(lost):
    cached = [name for name, member in vars(Topology).items() if isinstance(member, functools.cached_property)]
    whole = emu.run("fattree:radix=4,levels=2").fabric
    earlier = Topology.in_guid_order(whole)
    for name in cached:
        getattr(earlier, name)
    cable = whole.cable(lost)
    left = without_cables(whole, [cable.a, cable.b])
    reused, fresh = Topology.in_guid_order(left, earlier), Topology.in_guid_order(left)
    assert reused.index is earlier.index
    for name in cached:
        np.testing.assert_equal(getattr(reused, name), getattr(fresh, name), err_msg=name)
