import itertools

import networkx as nx
import numpy as np
from hypothesis import assume, given, strategies as st

from emu.routing.analysis.topology import Topology
from emu.routing.lanes.channels import Channels
from emu.routing.lanes.forest import Forest
from emu.routing.lanes.orders import Sifter, all_turns, open_turns, topological_ranks, up_down_ranks
from emu.routing.registry import route
from tests.routing.subnets import ready, sound, tangles


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=12))
def test_ranks_rise_along_every_edge_unless_there_is_a_cycle(edges):
    tails, heads = np.array(edges, np.intp).reshape(-1, 2).T
    ranks = topological_ranks(8, tails, heads)
    assert (ranks is not None) == nx.is_directed_acyclic_graph(nx.DiGraph(edges))
    assert ranks is None or (sorted(ranks) == list(range(8)) and (ranks[tails] < ranks[heads]).all())


@given(tangles(), st.integers(0, 1 << 30))
def test_gentle_sifting_never_opens_less_of_the_demand(fabric, seed):
    channels = Channels(Topology.in_guid_order(fabric))
    assume(channels.count)
    turns = np.arange(channels.count * channels.width)
    first, second = channels.ends_of(turns)
    real = turns[(first != channels.missing) & (channels.senders[first] != channels.receivers[second])]
    demand = channels.no_demand()
    demand[real] = np.random.default_rng(seed).integers(0, 9, len(real)) << 10
    sifter, ranks, opened = Sifter(channels), np.arange(channels.count), []
    for _ in range(5):
        opened.append(demand @ open_turns(channels, [ranks]).ravel())
        ranks = sifter.sift(ranks, demand, None, 2, gently=True)
    assert all(before <= after for before, after in itertools.pairwise(opened))


def test_required_turns_stay_open_against_any_demand():
    channels = Channels(Topology.in_guid_order(ready("mesh:6")))
    ranks, required = up_down_ranks(channels, np.arange(6)), np.arange(channels.missing + 1) < channels.count
    tables = route(channels.topology.fabric, "updn").tables
    sifted = Sifter(channels).sift(ranks, channels.no_demand() + (1 << 45), required, 50, gently=False)
    assert Forest(channels, channels.trees(tables.ports)).lanes(open_turns(channels, [sifted])).all()


def test_a_forest_counts_the_loads_that_the_checker_does_and_knows_a_loop():
    routing = route(ready("irregular:12,hosts=2"), "updn")
    channels = Channels(Topology.in_guid_order(routing.fabric))
    trees = channels.trees(routing.tables.ports)
    loads = Forest(channels, trees).loads(np.full(trees.shape, 2))
    assert sorted(loads[loads > 0]) == sorted(filter(None, sound(routing).channel_routes.values()))
    far = int(np.argmax(channels.topology.hops[channels.homes[0]]))
    trees[0, channels.receivers[trees[0, far]]] = channels.reverse[trees[0, far]]
    arrives = Forest(channels, trees).lanes(all_turns(channels)) != 0
    assert not arrives[0, far] and arrives[1:].all()
