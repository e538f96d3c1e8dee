"""The rule that keeps one lane free of credit loops.

The switches stand in one sequence, and no route turns at a switch from an earlier neighbour to another earlier one.
A credit loop would have to make such a turn at its last switch, so there is none. Every switch but the first has an
earlier neighbour, so every pair has a route.

The sequence starts at one leaf, the pivot, rises through its ancestors, and then falls from the roots to the leaves.
That allows the paths that climb and descend the tree, and lets switches with no common ancestor meet at the pivot.
"""

import heapq
import itertools

from emu.routing.analysis.tree.tree import Tree


def choose_pivot(tree: Tree) -> int:
    """The leftmost of the switches with the most ancestors."""
    return max(tree.order, key=lambda switch: tree.ancestors[switch].bit_count())


def sequence_from(tree: Tree, pivot: int) -> list[int]:
    """A switch comes after its parents, unless a lost cable leaves one of them out of reach: that follows its child."""
    sequence: dict[int, None] = {}
    waiting = [(0, 0, pivot)]
    offered = {pivot}
    while waiting:
        switch = heapq.heappop(waiting)[2]
        rising = [] if switch in sequence else [switch]
        sequence[switch] = None
        for risen in rising:
            for parent in itertools.filterfalse(sequence.__contains__, tree.parents[risen]):
                sequence[parent] = None
                rising.append(parent)
            for peer in itertools.filterfalse(offered.__contains__, tree.neighbours[risen]):
                offered.add(peer)
                heapq.heappush(waiting, (-tree.levels[peer], tree.places[peer], peer))
    return list(sequence)
