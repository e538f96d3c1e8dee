"""Orders of a graph's vertices in which every edge leads to a higher rank, which proves that it holds no cycle.

The vertices are channels, or channels on lanes, and the edges are turns. Each edge goes from a *tail* to a *head*.
"""

import heapq

import numpy as np

from emu.routing.topology import Indices


def ranks_of(keys: Indices) -> Indices:
    """The place that each key has when they are sorted."""
    ranks = np.empty(len(keys), np.intp)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return ranks


def topological_ranks(count: int, tails: Indices, heads: Indices) -> Indices | None:
    """Ranks that rise along every edge, or None if the edges hold a cycle."""
    depths = np.zeros(count, np.intp)
    while len(tails):
        entered = np.zeros(count, np.bool_)
        entered[heads] = True
        depths += entered
        if (waiting := entered[tails]).all():
            return None
        tails, heads = tails[waiting], heads[waiting]
    return ranks_of(depths)


def up_down_ranks(senders: Indices, receivers: Indices, depths: Indices) -> Indices:
    """Rank channels, given by their end switches, so that up/down paths rise.

    `depths` is by switch, least at the top.
    """
    places = ranks_of(depths)
    return ranks_of(np.where(places[receivers] < places[senders], -places[senders], places[senders] + 1))


class AcyclicGraph:
    """A graph that refuses any edge that would close a cycle.

    It keeps a topological order as edges arrive (Pearce and Kelly), so most edges need no search at all.
    """

    __slots__ = ("_after", "_before", "ranks", "visits")

    def __init__(self, ranks: list[int]) -> None:
        """Start with no edge. The closer `ranks` is to the final order, the less work there is."""
        self.ranks = list(ranks)
        self.visits = 0
        """The channels searched so far, as a measure of work."""
        self._after: list[list[int]] = [[] for _ in ranks]
        self._before: list[list[int]] = [[] for _ in ranks]

    def add(self, tail: int, head: int) -> bool:
        """Add an edge, unless it closes a cycle. Return whether it was added."""
        if self.ranks[tail] > self.ranks[head] and not self._reorder(tail, head):
            return False
        self._after[tail].append(head)
        self._before[head].append(tail)
        return True

    def remove(self, tail: int, head: int) -> None:
        self._after[tail].remove(head)
        self._before[head].remove(tail)

    def _reorder(self, tail: int, head: int) -> bool:
        """Move what leads to `tail` below what follows from `head`. Return False if `head` leads to `tail`."""
        ranks = self.ranks
        after = self._after
        before = self._before
        low, high = ranks[head], ranks[tail]
        ahead = [head]
        behind = [tail]
        seen = {head}
        for channel in ahead:
            for other in after[channel]:
                if ranks[other] <= high and other not in seen:
                    if other == tail:
                        self.visits += len(ahead)
                        return False
                    seen.add(other)
                    ahead.append(other)
        for channel in behind:
            for other in before[channel]:
                if ranks[other] > low and other not in seen:
                    seen.add(other)
                    behind.append(other)
        rank_of = ranks.__getitem__
        moved = sorted(behind, key=rank_of) + sorted(ahead, key=rank_of)
        for channel, rank in zip(moved, sorted(map(rank_of, moved)), strict=True):
            ranks[channel] = rank
        self.visits += 2 * len(moved)
        return True


def ranks_near(tails: Indices, heads: Indices, wished: Indices) -> Indices:
    """Ranks that rise along every edge of an acyclic graph, and follow the `wished` ones where they can."""
    order = np.argsort(tails, kind="stable")
    after = heads[order].tolist()
    bounds = np.searchsorted(tails[order], np.arange(len(wished) + 1)).tolist()
    waits = np.bincount(heads, minlength=len(wished)).tolist()
    wishes = wished.tolist()
    free = sorted((wishes[vertex], vertex) for vertex, count in enumerate(waits) if not count)
    rank = np.zeros(len(wished), np.intp)
    for place in range(len(wished)):
        vertex = heapq.heappop(free)[1]
        rank[vertex] = place
        for head in after[bounds[vertex] : bounds[vertex + 1]]:
            waits[head] -= 1
            if not waits[head]:
                heapq.heappush(free, (wishes[head], head))
    return rank


def between_cycles(count: int, tails: Indices, heads: Indices) -> Indices:
    """The edges that lie on a cycle, or on a way from one to another. There are none if the graph is acyclic."""
    edges = np.arange(len(tails))
    while True:
        entered, left = np.zeros((2, count), np.bool_)
        entered[heads] = left[tails] = True
        inner = np.flatnonzero(entered.take(tails) & left.take(heads))
        if len(inner) == len(edges):
            return edges
        edges, tails, heads = edges.take(inner), tails.take(inner), heads.take(inner)
