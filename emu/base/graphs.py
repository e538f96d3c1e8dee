"""Union-find and breadth-first search, for code that every run executes, where importing networkx would be too slow.

The routing engines use this module. The checker (`emu.verify`) must not, so that one bug cannot mislead both.
"""

from collections.abc import Iterable, Sequence


class DisjointSets:
    """Union-find, in which a set is named by its lowest member."""

    def __init__(self, members: Iterable[int]) -> None:
        self._parents = {member: member for member in members}

    def find(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, one: int, others: Iterable[int]) -> None:
        # Many of `others` have the same parent, so the root is looked up once for each distinct parent.
        names = [self.find(parent) for parent in {*map(self._parents.__getitem__, others), one}]
        lowest = min(names)
        for name in names:
            self._parents[name] = lowest

    def names(self) -> list[int]:
        """The name of each member's set, in the order in which the members were given."""
        return [self.find(member) for member in self._parents]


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
