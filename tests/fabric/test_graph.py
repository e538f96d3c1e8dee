import networkx as nx
import pytest

from emu.base.enums import Speed
from emu.base.errors import UsageError
from emu.fabric.graph import from_networkx, to_networkx
from emu.formats.fabrics.load import load_fabric, parse_fabric
from tests.formats.samples import DUMP


def test_a_round_trip_keeps_everything():
    looped = parse_fabric(DUMP)
    looped.connect((0xA0, 7), (0xA0, 5), 12, Speed.SDR)
    for fabric in (looped, load_fabric("torus:3x3,parallel=2,shuffle=all")):
        again = from_networkx(to_networkx(fabric))
        assert (again, list(again.nodes), again.origin) == (fabric, list(fabric.nodes), fabric.origin)


def test_a_plain_graph_becomes_switches_with_hosts():
    fabric = from_networkx(nx.petersen_graph())
    assert [node.name for node in fabric.nodes.values()][:3] == ["host-0", "sw-0", "sw-1"]
    switches = to_networkx(fabric).subgraph(switch.guid for switch in fabric.switches)
    assert nx.is_isomorphic(nx.Graph(switches), nx.petersen_graph())
    assert {switch.port_count for switch in fabric.switches} == {4}


def test_stated_attributes_are_kept_and_the_rest_filled_in():
    graph = nx.Graph()
    graph.add_nodes_from("ab", kind="host")
    graph.add_edge("a", "s")
    graph.add_edge("b", "s", ports={"s": 1}, speed="ndr")
    fabric = from_networkx(graph)
    assert [fabric.cable(host).b.port for host in "ab"] == [2, 1]
    assert (fabric.cable("b").speed, len(fabric.nodes)) == (Speed.NDR, 3)


@pytest.mark.parametrize(("graph", "cause"), [(nx.DiGraph([(0, 1)]), "direction"), (nx.star_graph(300), "1 to 254")])
def test_graphs_that_cannot_be_fabrics(graph, cause):
    with pytest.raises(UsageError, match=cause):
        from_networkx(graph)
