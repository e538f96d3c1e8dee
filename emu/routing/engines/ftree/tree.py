"""A fabric read as a tree: parents and children, the order from left to right, and the cables it should have."""

import collections
import functools
from collections.abc import Iterable, Sequence

from emu.base.graphs import DisjointSets
from emu.routing.analysis.topology import Topology


class Tree:
    """Any connected fabric with any levels can be read so. Port numbers play no part."""

    def __init__(self, topology: Topology, levels: list[int], order: list[int] | None = None) -> None:
        self.topology = topology
        self.levels = levels
        self.height = max(levels) + 1
        self.parents = [[peer for peer in groups if levels[peer] > levels[at]] for at, groups in self._groups()]
        self.children = [[peer for peer in groups if levels[peer] < levels[at]] for at, groups in self._groups()]
        self.order = order or self._left_to_right()
        """The switches level by level from the leaves, each level from left to right."""
        self.places = [0] * len(levels)
        for place, switch in enumerate(self.order):
            self.places[switch] = place
        for relatives in (*self.parents, *self.children):
            relatives.sort(key=self.places.__getitem__)

    def _groups(self) -> Iterable[tuple[int, dict[int, list[int]]]]:
        return enumerate(self.topology.groups)

    def at_level(self, level: int) -> list[int]:
        return [switch for switch in self.order if self.levels[switch] == level]

    @property
    def roots(self) -> list[int]:
        return [switch for switch in self.order if not self.parents[switch]]

    def _left_to_right(self) -> list[int]:
        """Subtrees are contiguous, and within each the switches follow the planes above, which all subtrees share."""
        switches = range(len(self.levels))
        subtrees = self._parts_by_level(range(self.height), self.children)
        planes = self._parts_by_level(range(self.height - 1, 0, -1), self.parents)

        def position(switch: int) -> list[int]:
            level = self.levels[switch]
            return [
                level,
                *(subtrees[above][switch] for above in range(self.height - 1, level - 1, -1)),
                *(planes[below][switch] for below in range(1, level + 1)),
            ]

        return sorted(switches, key=position)

    def _parts_by_level(self, levels: range, relatives: list[list[int]]) -> dict[int, list[int]]:
        """The connected parts as one level after another is added."""
        parts, names = DisjointSets(range(len(self.levels))), {}
        for level in levels:
            for switch, own in enumerate(self.levels):
                if own == level:
                    parts.join(switch, relatives[switch])
            names[level] = parts.names()
        return names

    @functools.cached_property
    def sideways(self) -> list[tuple[int, int]]:
        """The pairs of switches on one level that have cables between them."""
        pairs = ((at, peer) for at, groups in self._groups() for peer in groups if at < peer)
        return [(one, other) for one, other in pairs if self.levels[one] == self.levels[other]]

    @functools.cached_property
    def neighbours(self) -> list[list[int]]:
        """Where routes may go: parents, children, and only such sideways cables as the tree falls apart without."""
        neighbours = [parents + children for parents, children in zip(self.parents, self.children, strict=True)]
        if self.sideways:
            parts = DisjointSets(range(len(neighbours)))
            for switch, parents in enumerate(self.parents):
                parts.join(switch, parents)
            for one, other in sorted(self.sideways):
                if parts.find(one) != parts.find(other):
                    parts.join(one, [other])
                    neighbours[one].append(other)
                    neighbours[other].append(one)
        return neighbours

    @functools.cached_property
    def unused(self) -> list[tuple[int, int]]:
        """The sideways pairs that carry no route."""
        return sorted((one, other) for one, other in self.sideways if other not in self.neighbours[one])

    @functools.cached_property
    def ancestors(self) -> list[int]:
        """For each switch, a bit for itself and for every switch that it can climb to."""
        masks = [1 << switch for switch in range(len(self.levels))]
        for switch in reversed(self.order):
            for parent in self.parents[switch]:
                masks[switch] |= masks[parent]
        return masks

    @functools.cached_property
    def designed(self) -> list[dict[int, int]]:
        """For each switch, the cables to each parent that the shape calls for, with the parents from left to right."""
        groups = self.topology.groups
        designed = [{parent: len(groups[at][parent]) for parent in parents} for at, parents in enumerate(self.parents)]
        for children in self.blocks:
            self._complete(children, designed)
        return designed

    @functools.cached_property
    def blocks(self) -> list[list[int]]:
        """The switches that have parents, in the groups that shared parents hold together."""
        count = len(self.levels)
        parts = DisjointSets(range(2 * count))  # each switch once as a child and once as a parent
        for switch, parents in enumerate(self.parents):
            parts.join(switch, (count + parent for parent in parents))
        blocks = collections.defaultdict(list)
        for switch in self.order:
            if self.parents[switch]:
                blocks[parts.find(switch)].append(switch)
        return list(blocks.values())

    def _complete(self, children: list[int], designed: list[dict[int, int]]) -> None:
        """In a block of a fat-tree every child is cabled to every parent. Fill in those that come near to that."""
        groups = self.topology.groups
        parents = sorted({parent for child in children for parent in designed[child]}, key=self.places.__getitem__)
        widths = {parent: _usual([len(groups[parent][child]) for child in self.children[parent]]) for parent in parents}
        wanted = [parent for parent in parents if 2 * len(self.children[parent]) >= len(children)]
        fullest = max(sum(designed[child].values()) for child in children)
        for child in children:
            cables = designed[child]
            if 2 * len(cables) >= len(wanted) and sum(cables.values()) < max(fullest, len(wanted)):
                width = max(cables.values())
                full = cables | {parent: max(cables.get(parent, 0), min(width, widths[parent])) for parent in wanted}
                designed[child] = {parent: full[parent] for parent in parents if parent in full}


def _usual(widths: Sequence[int]) -> int:
    """The upper median, since cables are more often lost than added."""
    return sorted(widths)[len(widths) // 2]
