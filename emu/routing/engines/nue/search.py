"""Nue's search for the paths to hosts, among the turns that the lanes leave open.

The trees are laid a batch of destinations at a time, so that each batch sees the load of the others.
"""

from typing import NamedTuple

import numpy as np

from emu.routing.balance import route_costs
from emu.routing.paths import EVERY_BIT, Forest, LaneSets, all_turns, forests, lanes_of
from emu.routing.topology import Counts, Flags, Indices, IntArray, Topology

_UNWISHED = 1 << 60
"""The extra cost of a channel other than the wished one, which outweighs any load."""
_UNREACHED = np.iinfo(np.int64).max
_ESCAPE_LANE = np.uint16(1)
"""The set of lanes that holds only lane 0."""

_BATCHES = 48
_MOST_WORK_AT_ONCE = 1 << 20
_MOST_WORK_FOR_TWO_PASSES = 50_000_000
"""Work is counted in turns that are looked at. See `Traffic.work`."""


class Destinations(NamedTuple):
    """Some hosts whose trees are searched for together."""

    homes: Indices
    costs: Counts
    """What one more route costs on each channel."""
    wishes: IntArray | None
    """By [destination, switch], the channel to take among equally short ones, whatever it costs."""

    def part(self, chosen: Indices) -> "Destinations":
        return Destinations(self.homes[chosen], self.costs, None if self.wishes is None else self.wishes[chosen])


class EscapeTree:
    """A spanning tree. Its turns are kept open on lane 0, so that every destination has some legal tree."""

    def __init__(self, topology: Topology, towards_root: IntArray) -> None:
        self._topology = topology
        self.towards_root = towards_root
        upward = towards_root[towards_root < topology.channel_count]
        self.members: Flags = np.zeros(topology.missing + 1, np.bool_)
        self.members[upward] = self.members[topology.reverse[upward]] = True
        self.depths = Forest(topology, towards_root[None]).hops()[0]

    def towards(self, homes: Indices) -> IntArray:
        """The trees that lead to these switches along the escape tree."""
        topology = self._topology
        trees = np.tile(self.towards_root, (len(homes), 1))
        for tree, home in zip(trees, homes.tolist(), strict=True):
            tree[home] = topology.arrived
            switch = home
            while (upward := self.towards_root[switch]) != topology.arrived:
                switch = topology.receivers[upward]
                tree[switch] = topology.reverse[upward]
        return trees


def find_trees(
    topology: Topology,
    open_turns: LaneSets,
    escape: EscapeTree | None,
    batch: Destinations,
    pins: IntArray | None = None,
) -> IntArray:
    """Find trees in which each switch with hosts has a path that is legal on some lane. `pins` are entries to keep.

    A table cannot tell how a packet came, so the choices of its neighbours may leave a switch no open turn. Such a
    stranded switch gets the path that it would have on lane 0 alone, or else along the escape tree, and the search is
    repeated around that. Without an escape tree some entries may stay missing.
    """
    trees = _grow(topology, open_turns, batch, pins)
    if len(stuck := np.flatnonzero(stranded(topology, trees).any(axis=1))):
        part = batch.part(stuck)
        first_lane = open_turns & _ESCAPE_LANE
        safe = _grow(topology, first_lane, part, None)
        if escape is not None:
            safe = _rescued(topology, first_lane, part, safe, escape.towards(part.homes))
        trees[stuck] = _rescued(topology, open_turns, part, trees[stuck], safe)
    if (trees == topology.missing).any() and not stranded(topology, trees).any():
        trees = _grow(topology, all_turns(topology), batch, trees)  # no host's packets pass the switches that are left
    return trees


def stranded(topology: Topology, trees: IntArray) -> Flags:
    """By [destination, switch], whether a switch with hosts has no legal path. One without hosts needs none."""
    lacking: Flags = (trees == topology.missing) & topology.has_hosts
    return lacking


def _rescued(
    topology: Topology, open_turns: LaneSets, batch: Destinations, trees: IntArray, safe: IntArray
) -> IntArray:
    """Pin stranded switches to their paths in `safe`, and search again, until that gains nothing more."""
    pins = np.full_like(trees, topology.missing)
    while True:
        rows, switches = np.nonzero(stranded(topology, trees) & (pins != safe))
        if not len(changed := np.unique(rows)):
            return trees
        while len(rows):
            pins[rows, switches] = taken = safe[rows, switches]
            switches = topology.receivers[taken]
            onward = (taken != topology.arrived) & (pins[rows, switches] == topology.missing)
            rows, switches = rows[onward], switches[onward]
        trees[changed] = _grow(topology, open_turns, batch.part(changed), pins[changed])


def _grow(topology: Topology, open_turns: LaneSets, batch: Destinations, pins: IntArray | None) -> IntArray:
    """Grow the trees outward from each destination, a hop at a time.

    Each switch that has a path offers it to its neighbours. A switch chooses at the first hop at which it gets any
    legal offer, and takes the cheapest.
    """
    switch_count = len(topology)
    size = len(batch.homes) * len(topology)
    taken = np.full(size, topology.missing, np.intp)
    lanes = np.full(size, EVERY_BIT)
    costs = np.zeros(size, np.int64)
    best = np.full(size, _UNREACHED)
    first = np.full(size, _UNREACHED)
    rim = np.arange(len(batch.homes)) * switch_count + batch.homes
    taken[rim] = topology.arrived
    # An empty slot offers a switch to itself, and it has chosen already.
    empty = topology.entering == topology.missing
    steps = np.where(empty, 0, topology.senders[topology.entering] - np.arange(switch_count)[:, None])
    while len(rim):
        switches = rim % switch_count
        entries = rim[:, None] + steps[switches]
        offered_lanes = open_turns[taken[rim]] & lanes[rim, None]
        offers = np.flatnonzero((offered_lanes != 0) & (taken.take(entries) == topology.missing))
        entries = entries.take(offers)
        offered = topology.entering[switches].take(offers)
        if pins is not None:
            pinned = pins.take(entries)
            allowed = (pinned == topology.missing) | (pinned == offered)
            offers, entries, offered = offers[allowed], entries[allowed], offered[allowed]
        keys = offered_costs = costs[rim].take(offers // topology.width) + batch.costs.take(offered)
        if batch.wishes is not None:
            keys = offered_costs + _UNWISHED * (batch.wishes.take(entries) != offered)
        np.minimum.at(best, entries, keys)
        won = np.flatnonzero(best.take(entries) == keys)
        np.minimum.at(first, entries[won], won)
        won = won[first.take(entries[won]) == won]
        rim = entries[won]
        taken[rim] = offered[won]
        lanes[rim] = offered_lanes.take(offers[won])
        costs[rim] = offered_costs[won]
    return taken.astype(np.int32).reshape(-1, switch_count)


class Traffic:
    """The routes between all compute hosts, and their load."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.work = len(topology.homes) * topology.entering.size
        """The turns that one search for all trees looks at."""
        self.passes = 2 if self.work <= _MOST_WORK_FOR_TWO_PASSES else 1
        self._weights, self._handicaps = route_costs(topology)

    def starting(self, hosts: slice | Indices) -> Counts:
        """Count the routes to some hosts by [host, source switch]."""
        return np.outer(self.topology.is_compute_host[hosts], self.topology.compute_counts)

    def loads(self, trees: IntArray) -> Counts:
        loads: Counts = np.sum([each.loads(self.starting(hosts)) for hosts, each in forests(self.topology, trees)], 0)
        return loads

    def crowding(self, trees: IntArray) -> int:
        """Sum, over all routes, the others that each meets. It is low if paths are short and well spread."""
        loads = self.loads(trees)
        return sum(load * cost for load, cost in zip(loads.tolist(), self._costs(loads).tolist(), strict=True))

    def balanced(self, open_turns: LaneSets, escape: EscapeTree | None, trees: IntArray) -> IntArray:
        """Take out each of the trees, and lay it again where the load is least."""
        loads = self.loads(trees)
        trees = trees.copy()
        for hosts in self._batches(np.arange(len(trees))) * self.passes:
            self._lay(trees, loads, hosts, open_turns, escape)
        return trees

    def nearest(self, open_turns: LaneSets, escape: EscapeTree | None, wishes: IntArray) -> IntArray:
        """Keep each wished path that is legal, and lay the rest."""
        legal = lanes_of(self.topology, wishes, open_turns) != 0
        trees = np.where(legal, wishes, self.topology.missing)
        loads = self.loads(trees)
        for hosts in self._batches(np.flatnonzero(~legal.all(axis=1))):
            self._lay(trees, loads, hosts, open_turns, escape, wishes[hosts])
        return trees

    def _batches(self, hosts: Indices) -> list[Indices]:
        """Deal the hosts of one switch to different batches, or they would all take the same way."""
        count = max(min(len(hosts), _BATCHES), len(hosts) * self.topology.entering.size // _MOST_WORK_AT_ONCE)
        return [hosts[start::count] for start in range(min(count, len(hosts)))]

    def _lay(
        self,
        trees: IntArray,
        loads: Counts,
        hosts: Indices,
        open_turns: LaneSets,
        escape: EscapeTree | None,
        wishes: IntArray | None = None,
    ) -> None:
        topology = self.topology
        starting = self.starting(hosts)
        loads -= Forest(topology, trees[hosts]).loads(starting)
        batch = Destinations(topology.homes[hosts], self._costs(loads), wishes)
        trees[hosts] = find_trees(topology, open_turns, escape, batch, None if wishes is None else trees[hosts])
        loads += Forest(topology, trees[hosts]).loads(starting)

    def _costs(self, loads: Counts) -> Counts:
        costs: Counts = (loads + 1) * self._weights + self._handicaps
        return costs
