"""A fabric read as a tree: parents and children, the order from left to right, and the cables it should have.

The tree *as designed* is the tree with its seemingly missing cables put back. A *plane* is a part of the tree that
stays connected when the levels below it are taken away, such as the spines and cores behind the first uplink of every
leaf.
"""

import collections
import copy
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from emu.base.graphs import DisjointSets
from emu.routing.topology import Indices, Topology

Uplinks: TypeAlias = tuple[tuple[int, int], ...]
"""A switch's parents from left to right, each with the number of cables to it."""


class Tree:
    """The switches on given levels. Any connected fabric can be read so, and port numbers play no part."""

    def __init__(self, topology: Topology, levels: list[int], order: list[int] | None = None) -> None:
        self.topology = topology
        self.levels = levels
        self.height = max(levels) + 1
        self.parents = [
            [peer for peer in ports_to if levels[peer] > levels[at]]
            for at, ports_to in enumerate(self.topology.ports_to)
        ]
        self.children = [
            [peer for peer in ports_to if levels[peer] < levels[at]]
            for at, ports_to in enumerate(self.topology.ports_to)
        ]
        self.order = order or self._left_to_right()
        """The switches level by level from the leaves, each level from left to right."""
        self.places = [0] * len(levels)
        """Each switch's index in `order`."""
        for place, switch in enumerate(self.order):
            self.places[switch] = place
        for relatives in (*self.parents, *self.children):
            relatives.sort(key=self.places.__getitem__)

    def after_loss(self, topology: Topology) -> "Tree":
        """The same levels and order on what is left of the fabric."""
        earlier = self.topology
        if topology.index is not earlier.index:
            guids = list(earlier.index)
            order = [topology.index[guids[switch]] for switch in self.order if guids[switch] in topology.index]
            return Tree(topology, [self.levels[earlier.index[guid]] for guid in topology.index], order)
        tree = copy.copy(self)
        tree.topology = topology
        if topology.ports_to is not earlier.ports_to:
            for name, member in vars(Tree).items():
                if isinstance(member, functools.cached_property):
                    vars(tree).pop(name, None)
            tree.parents = self.parents.copy()
            tree.children = self.children.copy()
            tree.uplinks = self.uplinks.copy()
            for at, ports_to in enumerate(tree.topology.ports_to):
                if ports_to is not earlier.ports_to[at]:
                    for relatives in (tree.parents, tree.children):
                        relatives[at] = [peer for peer in relatives[at] if peer in ports_to]
                    tree.uplinks[at] = tree._uplinks_of(at)
        return tree

    def at_level(self, level: int) -> list[int]:
        return [switch for switch in self.order if self.levels[switch] == level]

    @property
    def roots(self) -> list[int]:
        return [switch for switch in self.order if not self.parents[switch]]

    def _left_to_right(self) -> list[int]:
        """Order the switches so that each subtree is contiguous, and within it they follow the planes above."""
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
        """For each level, name the connected part that each switch is in once the levels so far have been added."""
        parts = DisjointSets(range(len(self.levels)))
        names = {}
        for level in levels:
            for switch, own in enumerate(self.levels):
                if own == level:
                    parts.join(switch, relatives[switch])
            names[level] = parts.names()
        return names

    @functools.cached_property
    def uplinks(self) -> list[Uplinks]:
        """The uplinks of each switch. Switches that are cabled alike, as most are, share one object."""
        kinds: dict[Uplinks, Uplinks] = {}
        return [kinds.setdefault(own := self._uplinks_of(at), own) for at in range(len(self.levels))]

    def _uplinks_of(self, switch: int) -> Uplinks:
        ports_to = self.topology.ports_to[switch]
        return tuple((parent, len(ports_to[parent])) for parent in self.parents[switch])

    @functools.cached_property
    def sideways(self) -> list[tuple[int, int]]:
        """The pairs of switches on one level that have cables between them."""
        parents = self.parents
        children = self.children
        sided = (
            (at, ports_to)
            for at, ports_to in enumerate(self.topology.ports_to)
            if len(ports_to) > len(parents[at]) + len(children[at])
        )
        pairs = ((at, peer) for at, ports_to in sided for peer in ports_to if at < peer)
        return [(one, other) for one, other in pairs if self.levels[one] == self.levels[other]]

    @functools.cached_property
    def neighbours(self) -> list[list[int]]:
        """Where routes may go from each switch: to parents, to children, and sideways only where they must."""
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
    def channels(self) -> Indices:
        """By [switch, slot], the channels that routes may take, in the order of the switches that they lead to."""
        topology = self.topology
        is_usable = topology.channels_without(self.unused)[topology.leaving]
        places = np.where(is_usable, np.take(self.places, topology.receivers[topology.leaving]), len(topology))
        channels = np.where(is_usable, topology.leaving, topology.missing)
        return np.take_along_axis(channels, places.argsort(axis=1, kind="stable"), axis=1)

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
        completed: dict[Uplinks, dict[int, int]] = {(): {}}
        for children in self.blocks:
            completed |= self._completed(children)
        # A block can hold children of several levels. A parent of a low child need not be above a higher child.
        return [
            {parent: cables for parent, cables in completed[uplinks].items() if self.levels[parent] > level}
            for uplinks, level in zip(self.uplinks, self.levels, strict=True)
        ]

    @functools.cached_property
    def blocks(self) -> list[list[int]]:
        """The switches that have parents, in the groups that shared parents hold together, such as pods."""
        parts = DisjointSets(range(len(self.levels)))
        for first, *others in filter(None, set(map(tuple, self.parents))):
            parts.join(first, others)
        blocks = collections.defaultdict(list)
        for switch in self.order:
            if self.parents[switch]:
                blocks[parts.find(self.parents[switch][0])].append(switch)
        return list(blocks.values())

    def _completed(self, children: list[int]) -> dict[Uplinks, dict[int, int]]:
        """The designed uplinks for each set of uplinks that occurs among the children of a block.

        In a fat-tree each child is cabled to every parent of its block. So a child that has most of those cables is
        taken to have lost the rest.
        """
        holders = collections.Counter(self.uplinks[child] for child in children)
        designed = {uplinks: dict(uplinks) for uplinks in holders}
        if len(holders) == 1:
            return designed
        cabled: dict[int, list[int]] = collections.defaultdict(list)
        for uplinks, count in holders.items():
            for parent, width in uplinks:
                cabled[parent] += [width] * count
        parents = sorted(cabled, key=self.places.__getitem__)
        wanted = {parent: _usual(cabled[parent]) for parent in parents if 2 * len(cabled[parent]) >= len(children)}
        fullest = max(sum(cables.values()) for cables in designed.values())
        for uplinks, cables in designed.items():
            if 2 * len(cables) >= len(wanted) and sum(cables.values()) < max(fullest, len(wanted)):
                width = max(cables.values())
                full = cables | {up: max(cables.get(up, 0), min(width, usual)) for up, usual in wanted.items()}
                designed[uplinks] = {parent: full[parent] for parent in parents if parent in full}
        return designed


def _usual(widths: Sequence[int]) -> int:
    """The upper median of the widths, since cables are more often lost than added."""
    return sorted(widths)[len(widths) // 2]
