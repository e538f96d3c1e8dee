"""Orders of the switches from the top down, which say what is up and what is down on any fabric."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.routing.analysis.topology import Topology

_MOST_CENTRES = 4


class Ranking(NamedTuple):
    depths: list[int]
    """By switch; the least is at the top."""
    source: str
    """Where it comes from, in words."""


def ranking_from_roots(topology: Topology, roots: list[int], source: str) -> Ranking:
    return Ranking(topology.hops[roots].min(axis=0).tolist(), source)


def sender_counts(topology: Topology) -> NDArray[np.int64]:
    """The hosts of each switch, aggregation nodes aside."""
    counts = np.zeros(len(topology), np.int64)
    for host in topology.hosts:
        counts[host.switch] += not host.node.is_aggregation_node
    return counts


def candidate_rankings(topology: Topology) -> Iterator[Ranking]:
    """By height, for a tree; from the fullest switch, which suits an uneven tree; and from the most central ones."""
    senders = sender_counts(topology)
    # The second bound keeps a spine with a few hosts from passing for a leaf.
    for leaves in dict.fromkeys(tuple(np.flatnonzero(senders > least)) for least in (0, senders.max() // 2)):
        if 0 < len(leaves) < len(topology):
            yield Ranking((-topology.hops[list(leaves)].min(axis=0)).tolist(), "by their height above the leaves")
    switches = range(len(topology))
    fullest = max(switches, key=lambda at: (senders[at], len(topology.groups[at])))
    remoteness = (topology.hops @ senders).tolist()
    central = sorted(switches, key=lambda at: (remoteness[at], -len(topology.groups[at])))
    for root in dict.fromkeys([fullest, *central[:_MOST_CENTRES]]):
        yield ranking_from_roots(topology, [root], f"from {topology.labels[root]}")


def connected_order(topology: Topology, depths: Sequence[int]) -> list[int]:
    """Always the shallowest switch next to those taken so far.

    Ranking by depth alone would leave no legal path from one root to another. Here the first root is the top, and
    each other root hangs from the first switch that leads to it.
    """
    frontier = [min((depth, at) for at, depth in enumerate(depths))]
    order, seen = [], {frontier[0][1]}
    while frontier:
        _, switch = heapq.heappop(frontier)
        order.append(switch)
        for peer in topology.groups[switch]:
            if peer not in seen:
                seen.add(peer)
                heapq.heappush(frontier, (depths[peer], peer))
    return order
