"""The up/down rule, which keeps one lane free of credit loops on any connected fabric.

The switches stand in an order in which each but the first has an earlier neighbour. A hop to an earlier switch is *up*,
and no path goes up once it has gone down. A cycle of channels would have to go up after going down, so there is none.
"""

import functools
import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.routing.balance import Choices
from emu.routing.topology import Flags, Topology

_MOST_CENTRES = 4


class UpDown:
    """The shortest paths that are legal under one `order` of the switches.

    `unused` lists pairs of switches whose cables no path may cross.
    """

    def __init__(self, topology: Topology, order: Sequence[int], unused: Iterable[tuple[int, int]] = ()) -> None:
        self.topology = topology
        places = np.argsort(order, kind="stable")
        rise = (places.take(topology.senders) - places.take(topology.receivers)) * topology.channels_without(unused)
        self.up: Flags = rise > 0
        self.down: Flags = rise < 0
        self.hops, self.descending = self._search()

    def _search(self) -> tuple[NDArray[np.int16], Flags]:
        """By [destination, switch], the hops of the shortest legal path, and whether it can go down all the way.

        A table cannot tell how a packet arrived, so a packet may come down only to a switch whose own path goes down.
        The first switch always gets such a path, and every other can climb to it. Each destination is one bit here.
        """
        topology = self.topology
        count = len(topology)
        reached = np.packbits(np.eye(count, dtype=np.bool_), axis=1)
        descending = reached.copy()
        below = np.where(self.down[topology.leaving.T], topology.neighbours, np.arange(count))
        above = np.where(self.up[topology.leaving.T], topology.neighbours, np.arange(count))
        hops = np.zeros((count, count), np.int16)
        while (missing := np.unpackbits(~reached, axis=1, count=count)).any():
            hops += missing
            descending |= functools.reduce(np.bitwise_or, (descending[peers] for peers in below)) & ~reached
            reached = functools.reduce(np.bitwise_or, (reached[peers] for peers in above), descending)
        return hops.T.copy(), np.unpackbits(descending, axis=1, count=count).view(np.bool_).T.copy()

    def choices_to(self, destination: int) -> Choices:
        senders, receivers = self.topology.senders, self.topology.receivers
        hops = self.hops[destination]
        descending = self.descending[destination]
        gain = hops.take(senders) - hops.take(receivers)
        may_climb = np.ones(len(hops), np.bool_)
        entered_from_above = senders.compress(self.up & (gain == -1))
        may_climb[entered_from_above] = ~descending.take(entered_from_above)
        is_legal = (self.down & descending.take(receivers)) | (self.up & may_climb.take(senders))
        return Choices(hops, is_legal & (gain == 1))


class Ranking(NamedTuple):
    depths: list[int]
    """By switch; the least is at the top."""
    source: str
    """How the switches were ranked, in words that can end a sentence."""


def ranking_from_roots(topology: Topology, roots: list[int], source: str) -> Ranking:
    return Ranking(topology.hops[roots].min(axis=0).tolist(), source)


def candidate_rankings(topology: Topology) -> Iterator[Ranking]:
    """Rank the switches by height above the leaves, and by distance from the one with most hosts or a central one."""
    senders = topology.compute_counts
    # The second bound keeps a spine with a few hosts from passing for a leaf.
    for leaves in dict.fromkeys(tuple(np.flatnonzero(senders > least)) for least in (0, senders.max() // 2)):
        if 0 < len(leaves) < len(topology):
            yield Ranking((-topology.hops[list(leaves)].min(axis=0)).tolist(), "by their height above the leaves")
    switches = range(len(topology))
    fullest = max(switches, key=lambda at: (senders[at], len(topology.ports_to[at])))
    remoteness = (topology.hops @ senders).tolist()
    central = sorted(switches, key=lambda at: (remoteness[at], -len(topology.ports_to[at])))
    for root in dict.fromkeys([fullest, *central[:_MOST_CENTRES]]):
        yield ranking_from_roots(topology, [root], f"from {topology.labels[root]}")


def connected_order(topology: Topology, depths: Sequence[int]) -> list[int]:
    """Order the switches by always taking the shallowest that is cabled to one already taken.

    Sorting by depth alone would leave no legal path from one root to another. Here the first root is the top, and
    each other root hangs from the first switch that leads to it.
    """
    frontier = [min((depth, at) for at, depth in enumerate(depths))]
    order = []
    seen = {frontier[0][1]}
    while frontier:
        _, switch = heapq.heappop(frontier)
        order.append(switch)
        for peer in topology.ports_to[switch]:
            if peer not in seen:
                seen.add(peer)
                heapq.heappush(frontier, (depths[peer], peer))
    return order
