"""The level of each switch, from the cabling and from where the compute hosts are."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

from emu.base.graphs import hops_from
from emu.routing.analysis.topology import Topology

_STARTS_TRIED = 3


def levels_below(topology: Topology, roots: Sequence[int]) -> list[int]:
    depths = hops_from(topology.groups, roots)
    deepest = max(depths.values())
    return [deepest - depths[switch] for switch in range(len(topology))]


def find_levels(topology: Topology, hosts: Sequence[int]) -> list[int]:
    """Leaves are at 0. `hosts` counts each switch's compute hosts.

    Hosts alone do not make a leaf, since spines and cores may have a few. The fuller switches are certain, and
    they show which of the others hold the tree together.
    """
    holders = [switch for switch, count in enumerate(hosts) if count]
    if not holders:
        return _levels_above(topology, [min(range(len(topology)), key=lambda switch: len(topology.groups[switch]))])
    counts = sorted(hosts[switch] for switch in holders)
    total = sum(counts)
    typical = next(n for n, so_far in zip(counts, itertools.accumulate(counts), strict=True) if 2 * so_far > total)
    full = [switch for switch in holders if 2 * hosts[switch] > typical]
    levels = _levels_from(topology, hosts, full)
    if len(full) == len(holders):
        return levels
    return _levels_from(topology, hosts, [switch for switch in holders if levels[switch] < 2])


def levels_by_side(topology: Topology, hosts: Sequence[int]) -> Iterator[list[int]]:
    """Other readings, for a fabric with so few hosts that those on spines outweigh those on leaves.

    Leaves are an even number of cables apart, so they are on one of two sides. Cores are on that side too, so a few of
    the switches with hosts are also tried alone.
    """
    holders = sorted((switch for switch, count in enumerate(hosts) if count), key=lambda switch: -hosts[switch])
    hops = hops_from(topology.groups, holders[:1])
    for side in (0, 1):
        if leaves := [switch for switch in holders if hops[switch] % 2 == side]:
            yield _levels_above(topology, leaves)
            yield from (_levels_above(topology, [leaf]) for leaf in leaves[:_STARTS_TRIED])


def _levels_from(topology: Topology, hosts: Sequence[int], candidates: list[int]) -> list[int]:
    """A line card with hosts passes for a leaf, but then the levels clash, and many cables lie within one."""
    leaves = _without_spines(topology, hosts, candidates)
    if _clashes(topology, leaves):
        starts = leaves[:: len(leaves) // _STARTS_TRIED + 1]
        others = (_in_step(topology, hosts, some, start) for some in (leaves, candidates) for start in starts)
        leaves = min([leaves, *others], key=lambda leaves: _clashes(topology, leaves))
    return _levels_above(topology, leaves)


def _clashes(topology: Topology, leaves: list[int]) -> int:
    heights = hops_from(topology.groups, leaves)
    return sum(heights[peer] == height for switch, height in heights.items() for peer in topology.groups[switch])


def _in_step(topology: Topology, hosts: Sequence[int], candidates: list[int], start: int) -> list[int]:
    """Leaves are an even number of cables apart. This drops the candidates that are not, if they have few hosts.

    A cable between two candidates is not counted, since it may join siblings.
    """
    among, odd, queue = set(candidates), {start: False}, [start]
    for switch in queue:
        for peer in topology.groups[switch]:
            if peer not in odd and not (switch in among and peer in among):
                odd[peer] = not odd[switch]
                queue.append(peer)
    even = [switch for switch in candidates if not odd.get(switch)]
    enough = 3 * sum(hosts[switch] for switch in even) > 2 * sum(hosts[switch] for switch in candidates)
    return even if enough else candidates


def _without_spines(topology: Topology, hosts: Sequence[int], candidates: list[int]) -> list[int]:
    """A spine has many leaves for neighbours; a leaf has one at most, or a small share, through stray cables."""
    leaves: dict[int, None] = {}
    for switch in sorted(candidates, key=lambda switch: -(hosts[switch] << 16) // max(1, len(topology.groups[switch]))):
        peers = topology.groups[switch]
        beside = sum(peer in leaves for peer in peers)
        if beside == 0 or (beside < len(peers) and (beside == 1 or 4 * beside <= len(peers))):
            leaves[switch] = None
    return list(leaves)


def _levels_above(topology: Topology, leaves: list[int]) -> list[int]:
    """Distance from the leaves, except that a branch without hosts is folded back down from where it hangs."""
    heights = hops_from(topology.groups, leaves)
    levels = _trunk(topology, heights)
    for switch, height in heights.items():
        if switch not in levels:
            hung_from = max(levels[peer] for peer in topology.groups[switch] if heights[peer] < height)
            levels[switch] = abs(hung_from - 1)
    return [levels[switch] for switch in range(len(topology))]


def _trunk(topology: Topology, heights: dict[int, int]) -> dict[int, int]:
    """The switches whose distance from the leaves is their level: those that join subtrees, and all below them."""
    lower = {switch: [p for p in topology.groups[switch] if heights[p] < height] for switch, height in heights.items()}
    leaves_below: dict[int, int] = {}
    joining = set()
    for switch, peers in lower.items():
        masks = [leaves_below[peer] for peer in peers] or [1 << switch]
        leaves_below[switch] = functools.reduce(operator.or_, masks)
        widest = max(masks, key=int.bit_count)
        if heights[switch] < 2 or any(2 * (mask & widest).bit_count() < mask.bit_count() for mask in masks):
            joining.add(switch)
    # When one subtree holds every host nothing joins, yet the top is half way to the far leaves.
    half_way = (max(heights.values()) + 1) // 2
    if max(heights[switch] for switch in joining) < half_way:
        joining.update(switch for switch, height in heights.items() if height == half_way)
    for switch in reversed(heights):
        if switch in joining:
            joining.update(lower[switch])
    return {switch: height for switch, height in heights.items() if switch in joining}
