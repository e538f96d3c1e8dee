"""Balancing routes over the whole fabric, among the channels that an engine allows.

Each host in turn gets the tree of paths whose channels carry the fewest routes so far. Later passes take each tree
out and lay it again, now that the other trees are known.

A route counts for more on a slower cable. A cable that is slower than a host also starts with a handicap, since it
holds back even a single flow. Weight and handicap together are what one more flow adds to the time that all flows of a
random permutation spend on the cable.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray, Tables
from emu.routing.topology import Counts, Flags, Indices, Topology

_SAMPLED_HOSTS = 200
"""`crowding` routes at most this many hosts."""
_MOST_PASSES = 4
_MOST_CHANNELS_KEPT = 1 << 20
"""The bound on the cache of `_Ways`, in destinations times channels."""
_WORK_FOR_PASSES = 100_000_000
"""The bound on the passes after the first, in channels looked at."""
_WORK_PER_SHELL = 2_000
"""numpy's fixed cost for each `_Shell`, in the same unit."""
_WEIGHT_AT_FULL_SPEED = 32
"""What one route counts for on a channel at full speed. It is over 1 so that ratios of rates round well."""
_MOST_WEIGHT = 1 << 12


class Choices(NamedTuple):
    """The ways to one switch. Every other switch has an allowed channel, and each leads one hop nearer."""

    hops: NDArray[np.int16]
    """By switch."""
    allowed: Flags
    """By channel."""


def shortest_choices(topology: Topology, destination: int) -> Choices:
    hops = topology.hops[destination]
    return Choices(hops, hops.take(topology.receivers) < hops.take(topology.senders))


def balance(
    topology: Topology,
    choices_to: Callable[[int], Choices],
    old_ports: ByteArray | None = None,
    classes: Mapping[int, int] | None = None,
) -> Tables:
    """Route every LID. Entries of `old_ports` that are still allowed stay.

    `classes` gives each host's LID a number. The routes to the lowest class are settled first, then those to the next.
    """
    balancer = _Balancer(topology, choices_to, old_ports)
    work_per_tree = (topology.width + 1) * len(topology) + _WORK_PER_SHELL * int(topology.hops.max())
    passes = min(_MOST_PASSES, 1 + _WORK_FOR_PASSES // (max(1, len(topology.hosts)) * work_per_tree))
    for lids_by_switch in _by_class(balancer.compute_lids, classes):
        if old_ports is not None:
            lids_by_switch = [balancer.keep_whole_trees(*each) for each in enumerate(lids_by_switch)]
        for number in range(passes):
            balancer.lay_trees(lids_by_switch, again=number > 0)
    return balancer.finish()


def crowding(topology: Topology, choices_to: Callable[[int], Choices]) -> int:
    """Route a sample of the hosts, and sum the squares of the loads. It is low if paths are short and well spread."""
    balancer = _Balancer(topology, choices_to, None)
    every = [lid for lids in balancer.compute_lids for lid in lids]
    sample = set(every[:: 1 + len(every) // _SAMPLED_HOSTS])
    balancer.lay_trees([[lid for lid in lids if lid in sample] for lids in balancer.compute_lids], again=False)
    return sum(routes * routes for routes in (balancer.keys[: topology.channel_count] >> balancer.shift).tolist())


def route_costs(topology: Topology) -> tuple[Counts, Counts]:
    """By channel, what one route counts for, and the handicap with which the channel starts."""
    capacities = np.ones(topology.missing + 1) if topology.capacities is None else topology.capacities
    weights = np.rint(_WEIGHT_AT_FULL_SPEED / capacities).clip(1, _MOST_WEIGHT).astype(np.int64)
    return weights, (weights - _WEIGHT_AT_FULL_SPEED).clip(0) * topology.compute_counts.sum() // 2


def _by_class(lids_by_switch: list[list[int]], classes: Mapping[int, int] | None) -> list[list[list[int]]]:
    if not classes:
        return [lids_by_switch]
    numbers = sorted(set(classes.values()))
    return [[[lid for lid in lids if classes[lid] == number] for lids in lids_by_switch] for number in numbers]


class _Shell(NamedTuple):
    """The switches at one distance from the destination, and their allowed channels, as stretches of `_Ways`."""

    places: slice
    offers: slice
    starts: Indices
    """Where each switch's channels begin within `offers`."""
    peers: Indices
    """The place of the switch behind each channel."""


class _Ways:
    """The choices towards one switch. The switches get *places*, the nearest first, so that each shell is one slice."""

    def __init__(self, topology: Topology, choices: Choices) -> None:
        self.allowed = choices.allowed
        self.switches = np.argsort(choices.hops, kind="stable")
        self.places = np.argsort(self.switches)
        self.next_places = self.places.take(topology.receivers)
        allowed = np.flatnonzero(choices.allowed)
        self.channels = allowed.take(np.argsort(choices.hops.take(topology.senders.take(allowed)), kind="stable"))
        starts = self.places.take(topology.senders.take(self.channels)).searchsorted(np.arange(len(topology) + 1))
        peers = self.next_places.take(self.channels)
        self.shells = []
        for first, end in itertools.pairwise(np.bincount(choices.hops).cumsum().tolist()):
            offers = slice(int(starts[first]), int(starts[end]))
            self.shells.append(_Shell(slice(first, end), offers, starts[first:end] - offers.start, peers[offers]))


class _Balancer:
    """Lays trees and keeps count of their load. Here a tree lists its channels by place, not by switch."""

    def __init__(self, topology: Topology, choices_to: Callable[[int], Choices], old_ports: ByteArray | None) -> None:
        self.topology = topology
        self.choices_to = choices_to
        self.old_ports = old_ports
        self.tables = topology.local_tables()
        self.by_lid = self.tables.ports.T.copy()
        self._ways: dict[int, _Ways] = {}

        self.compute_lids: list[list[int]] = [[] for _ in topology.switches]
        self.quiet_lids = [[lid] for lid in topology.switch_lids.tolist()]
        """By switch, the LIDs of the switch and its aggregation nodes, whose routes are not balanced."""
        for host, computes in zip(topology.hosts, topology.is_compute_host.tolist(), strict=True):
            (self.compute_lids if computes else self.quiet_lids)[host.switch].append(host.lid)

        # Ties fall to the lowest neighbour at every switch, and then to the lowest port.
        by_neighbour = np.lexsort(topology.channel_ends[::-1])
        self.preferred: Indices = np.concatenate([[topology.missing], by_neighbour, [topology.arrived]])
        self.preference = np.argsort(self.preferred)
        self.shift = len(self.preferred).bit_length()
        self.keys = self.preference.astype(np.int64)
        """By channel, the load in the high bits and the preference in the low ones, so that one minimum picks it."""
        self._low_bits = np.array((1 << self.shift) - 1)  # numpy would convert a plain number at each use.
        self._high_bits = ~self._low_bits
        self.senders = topology.compute_counts << self.shift
        self.weights: Counts | None = None
        if topology.capacities is not None:
            self.weights, handicaps = route_costs(topology)
            self.keys += handicaps << self.shift

    def keep_whole_trees(self, switch: int, lids: list[int]) -> list[int]:
        """Count the old trees that stay whole, so that the displaced routes see their load. Return the other LIDs."""
        if not lids:
            return []
        ways = self._ways_to(switch)
        trees = self._kept(lids, ways.allowed).take(ways.switches, axis=1)
        is_whole = (trees[:, 1:] != self.topology.missing).all(axis=1)
        np.add.at(self.keys, trees[is_whole], self._loads_of(trees[is_whole], ways))
        self._write(list(itertools.compress(lids, is_whole)), trees[is_whole].take(ways.places, axis=1))
        return list(itertools.compress(lids, ~is_whole))

    def lay_trees(self, lids_by_switch: list[list[int]], *, again: bool) -> None:
        for switch, lids in enumerate(lids_by_switch):
            if lids:
                self._lay_trees_to(self._ways_to(switch), lids, again=again)

    def finish(self) -> Tables:
        """Route the quiet LIDs over the first neighbour, so that their own turns fall on few switches."""
        leaving = np.ascontiguousarray(self.topology.leaving.T)
        for switch, lids in enumerate(self.quiet_lids):
            allowed = self.choices_to(switch).allowed
            first = np.where(allowed, self.preference, len(self.preferred)).take(leaving).min(axis=0)
            trees = self.preferred.take(first, mode="wrap")
            if self.old_ports is not None:
                kept = self._kept(lids, allowed)
                trees = np.where(kept == self.topology.missing, trees, kept)
            self._write(lids, trees)
        self.tables.ports[:] = self.by_lid.T
        return self.tables

    def _ways_to(self, switch: int) -> _Ways:
        ways = self._ways.get(switch) or _Ways(self.topology, self.choices_to(switch))
        if len(self._ways) * len(self.keys) < _MOST_CHANNELS_KEPT:
            self._ways[switch] = ways
        return ways

    def _lay_trees_to(self, ways: _Ways, lids: list[int], *, again: bool) -> None:
        """Lay the trees to some LIDs of one switch.

        With `again`, each LID's tree of the last pass is taken out first.
        """
        senders = self.senders.take(ways.switches)
        trees = self._channels_of(self.by_lid[lids]).take(ways.switches, axis=1)
        old_loads = self._loads_of(trees, ways) if again else None
        kept = None if self.old_ports is None else self._kept(lids, ways.allowed).take(ways.switches, axis=1)
        for row in range(len(lids)):
            if old_loads is not None:
                np.subtract.at(self.keys, trees[row], old_loads[row])
            trees[row] = tree = self._lightest_tree(ways, None if kept is None else kept[row])
            flows = senders.copy()
            onward = ways.next_places.take(tree)
            for shell in ways.shells[:0:-1]:
                np.add.at(flows, onward[shell.places], flows[shell.places].copy())
            np.add.at(self.keys, tree, flows if self.weights is None else flows * self.weights.take(tree))
        self._write(lids, trees.take(ways.places, axis=1))

    def _lightest_tree(self, ways: _Ways, kept: Indices | None) -> Indices:
        """Shell by shell, each switch takes its `kept` channel, or else the one whose whole path has the least load."""
        offers = self.keys.take(ways.channels)
        best = np.zeros(len(ways.switches), np.int64)
        for places, stretch, starts, peers in ways.shells:
            shell_offers = offers[stretch]
            if stretch.start:
                shell_offers += (best & self._high_bits).take(peers)
            np.minimum.reduceat(shell_offers, starts, out=best[places])
            if kept is not None:
                old = kept[places]
                onward = best.take(ways.next_places.take(old)) & self._high_bits
                np.copyto(best[places], self.keys.take(old) + onward, where=old != self.topology.missing)
        tree: Indices = self.preferred.take(best & self._low_bits)
        return tree

    def _loads_of(self, trees: Indices, ways: _Ways) -> Counts:
        """By [tree, place], what the routes that pass a switch count for on its channel."""
        flows = np.tile(self.senders.take(ways.switches), (len(trees), 1))
        onward = ways.next_places.take(trees) + np.arange(len(trees))[:, None] * flows.shape[1]
        for shell in ways.shells[:0:-1]:
            np.add.at(flows.ravel(), onward[:, shell.places].ravel(), flows[:, shell.places].flatten())
        return flows if self.weights is None else flows * self.weights.take(trees)

    def _channels_of(self, ports: ByteArray) -> Indices:
        channels: Indices = self.topology.channel_at[np.arange(len(self.topology)), ports]
        return channels

    def _kept(self, lids: list[int], allowed: Flags) -> Indices:
        """By [LID, switch], the old channel if it is still allowed, and else `missing`."""
        assert self.old_ports is not None
        channels = self._channels_of(self.old_ports[:, lids].T)
        return np.where(allowed.take(channels), channels, self.topology.missing)

    def _write(self, lids: list[int], channels: Indices) -> None:
        """`channels` is by switch, or by [LID, switch]."""
        chosen = self.topology.ports.take(channels)
        self.by_lid[lids] = np.where(channels == self.topology.missing, self.by_lid[lids], chosen)
