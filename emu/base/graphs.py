"""Union-find and breadth-first search, for code that every run takes, where importing networkx would cost too much.

Routers use these, so the checker must not.
"""

from collections.abc import Iterable, Sequence


class DisjointSets:
    """Union-find, in which a set is named by its lowest member."""

    def __init__(self, members: Iterable[int]) -> None:
        self._leaders = {member: member for member in members}

    def find(self, member: int) -> int:
        leaders = self._leaders
        while leaders[member] != member:
            leaders[member] = leaders[leaders[member]]
            member = leaders[member]
        return member

    def join(self, one: int, others: Iterable[int]) -> None:
        # Most members have a leader in common, which need be followed up only once.
        names = [self.find(leader) for leader in {*map(self._leaders.__getitem__, others), one}]
        lowest = min(names)
        for name in names:
            self._leaders[name] = lowest

    def names(self) -> list[int]:
        """The name of each member's set, in the order in which the members were given."""
        return [self.find(member) for member in self._leaders]


def hops_from(neighbours: Sequence[Iterable[int]], starts: Iterable[int]) -> dict[int, int]:
    """The distance from the nearest of `starts` to each reachable vertex, nearest first."""
    hops = dict.fromkeys(starts, 0)
    reached = list(hops)
    for vertex in reached:
        for neighbour in neighbours[vertex]:
            if neighbour not in hops:
                hops[neighbour] = hops[vertex] + 1
                reached.append(neighbour)
    return hops
