import itertools

import networkx
import numpy as np
import pytest

from emu.routing.registry import route
from emu.verify.even_spread import even_routes
from emu.verify.wiring import Wiring
from tests.routing.subnets import ready, sound, wired


def test_one_spine_for_all_traffic_is_warned_of_with_the_idle_cables_and_an_engine():
    verdict = sound(route(ready("fattree:radix=8,levels=2"), "lash"))
    assert (verdict.imbalance.routes, verdict.imbalance.idle_cables, verdict.imbalance.cables) == (112, 24, 32)
    [warning] = verdict.warnings
    assert "112 routes, which is 3.5 times" in warning and "24 of the 32 cables" in warning and "ftree" in warning


def test_a_hot_spot_is_warned_of_though_no_cable_is_idle():
    found = sound(route(ready("irregular:switches=60,hosts=2"), "updn")).imbalance
    assert found.factor > 2.4 and found.idle_cables == 0


def test_a_narrow_place_in_the_cabling_is_not_the_fault_of_the_routes():
    halves = [f"{side}{at} {side}{other}" for side in "ab" for at in range(5) for other in range(at)]
    fabric = wired(*(f"h{side}{at} {side}{at % 5}" for side in "ab" for at in range(20)), *halves, "a0 b0")
    verdict = sound(route(fabric, "dfsssp"))
    assert verdict.max_channel_routes == 400 and verdict.imbalance is None


def test_idle_cables_are_no_fault_when_hosts_are_few():
    fabric = wired(*(f"h{at} l{at}" for at in range(6)), *(f"l{at % 6} s{at // 6}" for at in range(36)))
    assert sound(route(fabric, "lash")).imbalance is None


@pytest.mark.parametrize("spec", ["irregular:switches=15,hosts=1", "fattree:radix=6,levels=3,cut=2", "mesh:2x2"])
def test_the_yardstick_is_the_betweenness_of_networkx(spec):
    wiring = Wiring(ready(spec))
    ends = list(zip(wiring.channel_switch.tolist(), wiring.channel_peer.tolist(), strict=True))
    graph = networkx.DiGraph(ends)
    assert graph.number_of_edges() == len(ends)
    leaves = np.flatnonzero(wiring.compute_ports).tolist()
    expected = dict.fromkeys(ends, 0.0)
    for pair in itertools.permutations(leaves, 2):
        ways = list(networkx.all_shortest_paths(graph, *pair))
        for step in (step for way in ways for step in itertools.pairwise(way)):
            expected[step] += wiring.compute_ports[list(pair)].prod() / len(ways)
    even = even_routes(wiring)
    assert even.tolist() == pytest.approx([expected[pair] for pair in ends])
