import networkx as nx
import numpy as np
import pytest

from emu.routing.engines.lash_plans import LinkRoutes
from emu.routing.lanes.bundles import Dependencies
from emu.routing.lanes.layers import Layer, choose_layers, first_fit, refit
from emu.routing.topology import Topology
from tests.routing.subnets import ready


@pytest.fixture(scope="module")
def bundles():
    topology = Topology.in_guid_order(ready("torus:6x5,shuffle=all"))
    routes = LinkRoutes(topology, [list(groups) for groups in topology.ports_to], None)
    first, second = np.triu_indices(len(topology), 1)
    return Dependencies(routes.peers, routes.links, np.arange(len(topology))).bundles((first, second), (second, first))


def is_acyclic(bundles, members):
    turns = np.unique(bundles.turns[:, members])
    turns = turns[turns > 0]
    return nx.is_directed_acyclic_graph(nx.DiGraph(zip(bundles.tails[turns], bundles.heads[turns], strict=True)))


def test_first_fit_equals_its_definition(bundles):
    plain, expected = [[] for _ in range(12)], []
    for bundle in range(len(bundles)):
        expected.append(next(at for at, members in enumerate(plain) if is_acyclic(bundles, [*members, bundle])))
        plain[expected[-1]].append(bundle)
    assert choose_layers(list(first_fit(bundles)), even=False).tolist() == expected


def test_refitting_saves_layers_and_still_houses_every_bundle(bundles):
    before = list(first_fit(bundles))
    after = refit(bundles, before, 100_000)
    assert len(after) < len(refit(bundles, before, 0)) <= len(before)
    assert np.any([layer.fits for layer in after], axis=0).all()
    assert all(is_acyclic(bundles, layer.fits) for layer in after)


def test_evening_out_moves_bundles_only_to_layers_that_they_fit():
    fits = np.array([[1, 1, 1, 1, 1, 1, 1, 1, 0], [0, 0, 0, 1, 1, 1, 1, 1, 0], [0, 0, 0, 0, 0, 1, 1, 1, 1]], bool)
    choices = choose_layers([Layer([], row) for row in fits], even=True)
    assert fits[choices, np.arange(9)].all()
    assert np.bincount(choices).tolist() == [3, 3, 3]


def test_an_unused_layer_leaves_no_gap():
    fits = np.array([[1, 0], [1, 0], [0, 1]], bool)
    assert choose_layers([Layer([], row) for row in fits], even=False).tolist() == [0, 1]
