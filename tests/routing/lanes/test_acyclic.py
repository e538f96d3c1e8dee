import networkx as nx
from hypothesis import given, strategies as st

from emu.routing.lanes.orders import AcyclicGraph


@given(st.permutations(range(8)), st.permutations([(a, b) for a in range(8) for b in range(8) if a != b]))
def test_exactly_the_edges_that_close_a_cycle_are_refused(ranks, edges):
    graph, reference = AcyclicGraph(ranks), nx.empty_graph(8, nx.DiGraph)
    for tail, head in edges:
        added = graph.add(tail, head)
        assert added != nx.has_path(reference, head, tail)
        if added:
            reference.add_edge(tail, head)
        assert all(graph.ranks[a] < graph.ranks[b] for a, b in reference.edges)


def test_a_removed_edge_frees_its_reverse():
    graph = AcyclicGraph([0, 1])
    graph.add(0, 1)
    graph.remove(0, 1)
    assert graph.add(1, 0)
