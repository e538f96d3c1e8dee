"""Whether a fabric is a fat-tree, and the level of each switch, from the cabling and from where the compute hosts are.

The leaves are found first, and the other levels follow from the distance to them. Hosts alone do not make a leaf, since
spines and line cards may have a few: the switches with many hosts are taken for leaves first, and the levels that
follow show which of the others are leaves too.

The result is no fat-tree if a third of its compute hosts are above the leaves, a third of its pairs of neighbours are
within one level, or over a third of its pairs of leaves have no switch above both. A single switch and a star are
trees, and so is a backbone of spines with more switches hanging below its leaves. If a third of the switches have no
host, the hosts may be anywhere, as long as one is on a leaf and the leaves share their parents.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from emu.base.graphs import hops_from
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.routing.shapes.tree import Tree
from emu.routing.topology import HostPort, Topology, shared

_STARTS_TRIED = 3
"""How many leaves are tried as the start of another reading of the levels."""

_LEAVES_SAMPLED = 64
"""About this many leaves are tested for a common ancestor with each other leaf."""


def levels_below(topology: Topology, roots: Sequence[int]) -> list[int]:
    """The level of each switch when the tree hangs from these roots."""
    depths = hops_from(topology.ports_to, roots)
    deepest = max(depths.values())
    return [deepest - depths[switch] for switch in range(len(topology))]


def find_levels(topology: Topology, hosts: Sequence[int]) -> list[int]:
    """The level of each switch, with the leaves at 0. `hosts` counts each switch's compute hosts."""
    holders = [switch for switch, count in enumerate(hosts) if count]
    if not holders:
        return _levels_above(topology, [min(range(len(topology)), key=lambda switch: len(topology.ports_to[switch]))])
    counts = sorted(hosts[switch] for switch in holders)
    total = sum(counts)
    # The number of hosts on the switch of the median host.
    typical = next(n for n, so_far in zip(counts, itertools.accumulate(counts), strict=True) if 2 * so_far > total)
    full = [switch for switch in holders if 2 * hosts[switch] > typical]
    levels = _levels_from(topology, hosts, full)
    if len(full) == len(holders):
        return levels
    return _levels_from(topology, hosts, [switch for switch in holders if levels[switch] < 2])


def tree_reason(fabric: Fabric) -> str | None:
    """A sentence that says why the fabric is a fat-tree, or None if it is not one."""
    topology = Topology.in_guid_order(fabric)
    if len(topology) < 2:
        return "A single switch is the smallest fat-tree." if len(topology) else None
    hosts = topology.compute_counts.tolist()
    tree, lack = read_tree(topology, hosts)
    return None if lack else f"The switches form {tree_in_words(tree, hosts)}."


def tree_in_words(tree: Tree, hosts: Sequence[int]) -> str:
    # A spare line card has no children, yet is no leaf.
    ends = sum(not tree.children[at] and (level == 0 or hosts[at] > 0) for at, level in enumerate(tree.levels))
    leaves = counted(ends, "leaf", "leaves")
    roots = counted(len(tree.roots), "root")
    return f"a fat-tree of {tree.height} levels, with {leaves} and {roots}"


def has_neighbouring_leaves(topology: Topology) -> bool:
    """Whether two switches with hosts are cabled together.

    That tells a ring of four from two leaves under two spines.
    """
    leaves = set(np.flatnonzero(topology.compute_counts).tolist())
    return any(not leaves.isdisjoint(topology.ports_to[leaf]) for leaf in leaves)


def hosts_by_switch(topology: Topology, hosts: Iterable[HostPort]) -> list[int]:
    counts = collections.Counter(host.switch for host in hosts)
    return [counts[switch] for switch in range(len(topology))]


def read_tree(topology: Topology, hosts: list[int]) -> tuple[Tree, str | None]:
    """Return the best reading as a tree, and the reason why the fabric is no fat-tree, or None if it is one.

    `hosts` counts each switch's compute hosts.
    """
    return shared(topology, ("tree", *hosts), lambda: _read_tree(topology, hosts))


def _levels_by_side(topology: Topology, hosts: Sequence[int]) -> Iterator[list[int]]:
    """Yield other readings of the levels, for a fabric with so few hosts that spines have more of them than leaves.

    Leaves are an even number of cables apart, so the switches with hosts fall into two sides by parity, and each side
    is tried as the leaves. The cores of a three-level tree are on the leaves' side, so a few single switches are tried
    too.
    """
    holders = sorted((switch for switch, count in enumerate(hosts) if count), key=lambda switch: -hosts[switch])
    hops = hops_from(topology.ports_to, holders[:1])
    for side in (0, 1):
        if leaves := [switch for switch in holders if hops[switch] % 2 == side]:
            yield _levels_above(topology, leaves)
            yield from (_levels_above(topology, [leaf]) for leaf in leaves[:_STARTS_TRIED])


def _levels_from(topology: Topology, hosts: Sequence[int], candidates: list[int]) -> list[int]:
    """The levels, with the leaves chosen among the candidates.

    A line card with hosts can pass for a leaf, but then cables lie within a level. The choice with the fewest such
    wins.
    """
    leaves = _without_spines(topology, hosts, candidates)
    if _clashes(topology, leaves):
        starts = leaves[:: len(leaves) // _STARTS_TRIED + 1]
        others = (_in_step(topology, hosts, some, start) for some in (leaves, candidates) for start in starts)
        distinct = dict.fromkeys(map(tuple, [leaves, *others]))
        leaves = list(min(distinct, key=lambda leaves: _clashes(topology, leaves)))
    return _levels_above(topology, leaves)


def _clashes(topology: Topology, leaves: Sequence[int]) -> int:
    """Count the cable ends that would lie within one level if these were the leaves."""
    heights = hops_from(topology.ports_to, leaves)
    return sum(heights[peer] == height for switch, height in heights.items() for peer in topology.ports_to[switch])


def _in_step(topology: Topology, hosts: Sequence[int], candidates: list[int], start: int) -> list[int]:
    """Keep the candidates that are an even number of cables from `start`, as leaves are, if they have most hosts.

    A cable between two candidates is not counted, since it may join siblings.
    """
    among = set(candidates)
    odd = {start: False}
    queue = [start]
    for switch in queue:
        for peer in topology.ports_to[switch]:
            if peer not in odd and not (switch in among and peer in among):
                odd[peer] = not odd[switch]
                queue.append(peer)
    even = [switch for switch in candidates if not odd.get(switch)]
    enough = 3 * sum(hosts[switch] for switch in even) > 2 * sum(hosts[switch] for switch in candidates)
    return even if enough else candidates


def _without_spines(topology: Topology, hosts: Sequence[int], candidates: list[int]) -> list[int]:
    """Drop the candidates that have many leaves for neighbours. A leaf has one at most, or a few by stray cables."""
    leaves: dict[int, None] = {}
    # The likeliest leaves go first: those with the most hosts per neighbour, as a fixed-point ratio.
    for switch in sorted(
        candidates, key=lambda switch: -(hosts[switch] << 16) // max(1, len(topology.ports_to[switch]))
    ):
        peers = topology.ports_to[switch]
        beside = sum(peer in leaves for peer in peers)
        if beside == 0 or (beside < len(peers) and (beside == 1 or 4 * beside <= len(peers))):
            leaves[switch] = None
    return list(leaves)


def _levels_above(topology: Topology, leaves: list[int]) -> list[int]:
    """The distance from the leaves, except that a branch without hosts is folded back down from where it hangs."""
    heights = hops_from(topology.ports_to, leaves)
    levels = _joining_and_below(topology, heights)
    for switch, height in heights.items():
        if switch not in levels:
            hung_from = max(levels[peer] for peer in topology.ports_to[switch] if heights[peer] < height)
            levels[switch] = abs(hung_from - 1)
    return [levels[switch] for switch in range(len(topology))]


def _joining_and_below(topology: Topology, heights: dict[int, int]) -> dict[int, int]:
    """The switches whose distance from the leaves is their level: those that join subtrees, and all below them."""
    lower = {
        switch: [p for p in topology.ports_to[switch] if heights[p] < height] for switch, height in heights.items()
    }
    leaves_below: dict[int, int] = {}
    joining = set()
    for switch, peers in lower.items():
        masks = [leaves_below[peer] for peer in peers] or [1 << switch]
        leaves_below[switch] = functools.reduce(operator.or_, masks)
        widest = max(masks, key=int.bit_count)
        if heights[switch] < 2 or any(2 * (mask & widest).bit_count() < mask.bit_count() for mask in masks):
            joining.add(switch)
    # If one subtree holds every host, no switch joins subtrees. The top is then half way to the farthest switches.
    half_way = (max(heights.values()) + 1) // 2
    if max(heights[switch] for switch in joining) < half_way:
        joining.update(switch for switch, height in heights.items() if height == half_way)
    for switch in reversed(heights):
        if switch in joining:
            joining.update(lower[switch])
    return {switch: height for switch, height in heights.items() if switch in joining}


def _read_tree(topology: Topology, hosts: list[int]) -> tuple[Tree, str | None]:
    tree = Tree(topology, find_levels(topology, hosts))
    if sum(len(ports_to) > 1 for ports_to in topology.ports_to) <= 1:  # A star is a tree wherever its hosts are.
        return tree, None
    lack = _lack_of_leaves(tree, hosts) or _lack_of_levels(tree, hosts)
    if lack and any(hosts) and (spines := _backbone(topology, hosts)):
        hung = Tree(topology, levels_below(topology, spines))
        if not _lack_of_levels(hung, hosts):
            return hung, None
    if lack and (bare := _bare_tree(topology, hosts)):
        return bare, None
    return tree, lack


def _bare_tree(topology: Topology, hosts: list[int]) -> Tree | None:
    """Read a tree in which many switches have no host. A few hosts above the leaves mislead there."""
    if 3 * hosts.count(0) < len(hosts):
        return None
    trees = (Tree(topology, levels) for levels in _levels_by_side(topology, hosts))
    fitting = [tree for tree in trees if not _lack_of_levels(tree, hosts) and _leaves_have_twins(tree)]
    return min(fitting, key=lambda tree: (tree.height, -len(tree.at_level(0))), default=None)


def _leaves_have_twins(tree: Tree) -> bool:
    """Whether half of the leaves have nearly the same neighbours as another leaf, which is not so in a mesh."""
    leaves = tree.at_level(0)
    ports_to = tree.topology.ports_to
    twins = 0
    for leaf in leaves:
        common = collections.Counter(other for parent in tree.parents[leaf] for other in tree.children[parent])
        del common[leaf]
        twins += any(4 * count >= 3 * max(len(ports_to[leaf]), len(ports_to[other])) for other, count in common.items())
    return 2 * twins >= len(leaves) and 3 * len(leaves) >= len(ports_to)


def _backbone(topology: Topology, hosts: list[int]) -> list[int]:
    """The switches without hosts that have many cables, if they hold a third of all cable ends; else nothing.

    They are the spines of a fabric in which further switches hang below the leaves.
    """
    cables = [sum(map(len, ports_to.values())) for ports_to in topology.ports_to]
    spines = [switch for switch, count in enumerate(hosts) if not count and 2 * cables[switch] >= max(cables)]
    return spines if 3 * sum(cables[spine] for spine in spines) >= sum(cables) else []


def _lack_of_leaves(tree: Tree, hosts: list[int]) -> str | None:
    if not any(hosts):
        return "it has no compute hosts to tell the leaves by"
    above = sum(count for count, level in zip(hosts, tree.levels, strict=True) if level)
    if 3 * above >= sum(hosts):
        return f"it lacks a level of leaves, as {above:,} of its {sum(hosts):,} hosts are on switches that join others"
    return None


def _lack_of_levels(tree: Tree, hosts: list[int]) -> str | None:
    if 3 * len(tree.sideways) > sum(map(len, tree.topology.ports_to)) // 2:
        return f"it lacks levels, as {counted(len(tree.sideways), 'pair')} of switches are cabled within one"
    leaves = [switch for switch in tree.order if hosts[switch] and not tree.children[switch]]
    sample = leaves[:: len(leaves) // _LEAVES_SAMPLED + 1]
    joined = [bool(tree.ancestors[one] & tree.ancestors[other]) for one in sample for other in leaves if one != other]
    if 3 * sum(joined) < 2 * len(joined):
        percent = 100 * sum(joined) // len(joined)
        return f"it lacks roots, as only {percent}% of the pairs of leaves have a switch above both"
    return None
