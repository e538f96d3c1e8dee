import itertools

import networkx as nx
import numpy as np
from hypothesis import assume, given, strategies as st

from emu.routing.engines.nue.layering import Sifter, open_turns
from emu.routing.lanes.orders import topological_ranks, up_down_ranks
from emu.routing.paths import Forest, all_turns
from emu.routing.registry import route
from emu.routing.topology import Topology
from tests.routing.subnets import ready, sound, tangles


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=12))
def test_ranks_rise_along_every_edge_unless_there_is_a_cycle(edges):
    tails, heads = np.array(edges, np.intp).reshape(-1, 2).T
    ranks = topological_ranks(8, tails, heads)
    assert (ranks is not None) == nx.is_directed_acyclic_graph(nx.DiGraph(edges))
    assert ranks is None or (sorted(ranks) == list(range(8)) and (ranks[tails] < ranks[heads]).all())


@given(tangles(), st.integers(0, 1 << 30))
def test_gentle_sifting_never_opens_less_of_the_demand(fabric, seed):
    topology = Topology.in_guid_order(fabric)
    assume(topology.channel_count)
    turns = np.arange(topology.channel_count * topology.width)
    first, second = topology.turn_ends(turns)
    real = turns[(first != topology.missing) & (topology.senders[first] != topology.receivers[second])]
    demand = topology.zeros_by_turn()
    demand[real] = np.random.default_rng(seed).integers(0, 9, len(real)) << 10
    sifter, ranks, opened = Sifter(topology), np.arange(topology.channel_count), []
    for _ in range(5):
        opened.append(demand @ open_turns(topology, [ranks]).ravel())
        ranks = sifter.sift(ranks, demand, None, 2, gently=True)
    assert all(before <= after for before, after in itertools.pairwise(opened))


def test_required_turns_stay_open_against_any_demand():
    topology = Topology.in_guid_order(ready("mesh:6"))
    ranks, required = (
        up_down_ranks(*topology.channel_ends, np.arange(6)),
        np.arange(topology.missing + 1) < topology.channel_count,
    )
    tables = route(topology.fabric, "updn").tables
    sifted = Sifter(topology).sift(ranks, topology.zeros_by_turn() + (1 << 45), required, 50, gently=False)
    assert Forest(topology, topology.trees_to_hosts(tables.ports)).lanes(open_turns(topology, [sifted])).all()


def test_a_forest_counts_the_loads_that_the_checker_does_and_knows_a_loop():
    routing = route(ready("irregular:12,hosts=2"), "updn")
    topology = Topology.in_guid_order(routing.fabric)
    trees = topology.trees_to_hosts(routing.tables.ports)
    loads = Forest(topology, trees).loads(np.full(trees.shape, 2))
    assert sorted(loads[loads > 0]) == sorted(filter(None, sound(routing).channel_routes.values()))
    far = int(np.argmax(topology.hops[topology.homes[0]]))
    trees[0, topology.receivers[trees[0, far]]] = topology.reverse[trees[0, far]]
    arrives = Forest(topology, trees).lanes(all_turns(topology)) != 0
    assert not arrives[0, far] and arrives[1:].all()
