"""Balancing over the whole fabric, among whatever exits an engine allows.

Each host in turn gets the tree of paths whose channels carry the fewest routes so far. Later passes take each tree
out and lay it again, now that the other trees are known.

Where cables differ in rate, `rates` says what a route counts for on each.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.exits import Exits, Mask
from emu.routing.analysis.rates import handicaps, route_weights
from emu.routing.analysis.topology import Topology

_Numbers: TypeAlias = NDArray[np.int64]

_SAMPLED_HOSTS = 200
_MOST_PASSES = 4
_MOST_CHANNELS_KEPT = 1 << 20
_WORK_FOR_PASSES = 100_000_000
_WORK_PER_RING = 2_000
"""What numpy's fixed costs come to, in channels."""


class Choices(NamedTuple):
    """The ways to one switch. Each other switch has an allowed exit, and each allowed exit leads one hop nearer."""

    hops: NDArray[np.int16]
    allowed: Mask


def balance(
    topology: Topology,
    exits: Exits,
    choices_to: Callable[[int], Choices],
    old_ports: ByteArray | None = None,
    classes: Mapping[int, int] | None = None,
) -> Tables:
    """Route every LID. Entries of `old_ports` that are still allowed stay.

    `classes` gives a number for each host's LID. The routes to one class are settled before the next is looked at.
    """
    balancer = _Balancer(topology, exits, choices_to, old_ports)
    pass_work = max(1, len(topology.hosts)) * (exits.ports.size + _WORK_PER_RING * int(topology.hops.max()))
    for lids_by_switch in _by_class(balancer.busy_lids, classes):
        balancer.busy_lids = lids_by_switch
        if old_ports is not None:
            balancer.count_kept_trees()
        for _ in range(min(_MOST_PASSES, 1 + _WORK_FOR_PASSES // pass_work)):
            balancer.lay_trees()
    return balancer.finish()


def _by_class(lids_by_switch: list[list[int]], classes: Mapping[int, int] | None) -> list[list[list[int]]]:
    if not classes:
        return [lids_by_switch]
    numbers = sorted(set(classes.values()))
    return [[[lid for lid in lids if classes[lid] == number] for lids in lids_by_switch] for number in numbers]


def crowding(topology: Topology, exits: Exits, choices_to: Callable[[int], Choices]) -> int:
    """The sum of the squares of the channels' routes to a sample of the hosts: low if short and well spread."""
    balancer = _Balancer(topology, exits, choices_to, None)
    lids = [lid for lids in balancer.busy_lids for lid in lids]
    balancer.settled = set(lids) - set(lids[:: 1 + len(lids) // _SAMPLED_HOSTS])
    balancer.lay_trees()
    return sum(routes * routes for routes in (balancer.ranks[1:] >> balancer.shift).tolist())


class _Channels:
    """Exits numbered by switch, then neighbour, then port, so that ties fall toward the same neighbour everywhere.

    Channel 0 is none: it is the destination's own choice, and that of a switch that has yet to choose.
    """

    def __init__(self, exits: Exits) -> None:
        slots, switches = np.nonzero(exits.ports != NO_ROUTE)
        order = np.lexsort((slots, exits.peers[slots, switches], switches))
        slots, self.switches = np.append(exits.spare_slot, slots[order]), np.append(0, switches[order])
        self.cells = np.ravel_multi_index((slots, self.switches), exits.ports.shape)
        self.peers, self.ports = exits.peers.take(self.cells), exits.ports.take(self.cells)
        self.numbers = np.zeros(exits.ports.shape, np.int64)
        self.numbers[slots, self.switches] = np.arange(len(slots))


class _Ring(NamedTuple):
    """The switches at one distance from the destination, and their allowed channels, as stretches of `_Ways`."""

    places: slice
    offers: slice
    starts: _Numbers
    """Where each switch's channels begin, within `offers`."""
    peers: _Numbers
    """The place behind each channel."""


class _Ways:
    """The choices toward one switch. The switches have places, the nearest first, so that each ring is one slice."""

    def __init__(self, channels: _Channels, choices: Choices) -> None:
        self.allowed = choices.allowed
        self.switches = np.argsort(choices.hops, kind="stable")
        self.places = np.argsort(self.switches)
        allowed = np.flatnonzero(choices.allowed.take(channels.cells))
        self.channels = allowed.take(np.argsort(choices.hops.take(channels.switches.take(allowed)), kind="stable"))
        owners, peers = (self.places.take(ends.take(self.channels)) for ends in (channels.switches, channels.peers))
        starts = owners.searchsorted(np.arange(len(self.switches) + 1))
        bounds = np.bincount(choices.hops).cumsum().tolist()
        self.rings = []
        for first, end in itertools.pairwise(bounds):
            offers = slice(int(starts[first]), int(starts[end]))
            self.rings.append(_Ring(slice(first, end), offers, starts[first:end] - offers.start, peers[offers]))


class _Balancer:
    """A tree is the channel that each switch takes toward one LID, by the switch's place in the `_Ways` there."""

    def __init__(
        self, topology: Topology, exits: Exits, choices_to: Callable[[int], Choices], old_ports: ByteArray | None
    ) -> None:
        self.topology, self.exits, self.choices_to, self.old_ports = topology, exits, choices_to, old_ports
        self.channels = _Channels(exits)
        self.tables = topology.local_tables()
        self.by_lid = self.tables.ports.T.copy()
        # The routes so far in the high bits and the channel in the low ones, so that one minimum picks the channel.
        self.shift = len(self.channels.cells).bit_length()
        self._channel_bits = np.array((1 << self.shift) - 1)  # numpy would convert a plain number at each use
        self._weight_bits = np.array(-1 << self.shift)
        self.ranks = np.arange(len(self.channels.cells))
        self.busy_lids: list[list[int]] = [[] for _ in topology.switches]
        self.quiet_lids = [[lid] for lid in topology.switch_lids.tolist()]
        """Switches and aggregation nodes, whose traffic is not balanced."""
        for host in topology.hosts:
            (self.quiet_lids if host.node.is_aggregation_node else self.busy_lids)[host.switch].append(host.lid)
        self.senders = np.array([len(lids) << self.shift for lids in self.busy_lids], np.int64)
        self.weights: _Numbers | None = None
        """What a route counts for on each channel, if not 1."""
        if topology.capacities is not None:
            capacities = topology.capacities[self.channels.switches, self.channels.ports]
            self.weights = route_weights(capacities)
            self.ranks += handicaps(self.weights, sum(map(len, self.busy_lids))) << self.shift
        self.laid: set[int] = set()
        self.settled: set[int] = set()
        """LIDs whose trees are not to be laid."""
        self._ways: dict[int, _Ways] = {}

    def count_kept_trees(self) -> None:
        """Trees that are kept whole go first, so that the displaced routes see their load."""
        for switch, lids in enumerate(self.busy_lids):
            if lids:
                ways = self._ways_to(switch)
                trees = self._kept(lids, ways.allowed).take(ways.switches, axis=1)
                rows = np.flatnonzero(trees[:, 1:].all(axis=1))
                trees = trees[rows]
                whole = [lids[row] for row in rows]
                np.add.at(self.ranks, trees, self._flows_of_all(trees, ways))
                self._write(whole, trees.take(ways.places, axis=1))
                self.settled.update(whole)

    def lay_trees(self) -> None:
        for switch, busy in enumerate(self.busy_lids):
            if lids := [lid for lid in busy if lid not in self.settled]:
                self._lay_trees_to(self._ways_to(switch), lids)

    def finish(self) -> Tables:
        for switch, lids in enumerate(self.quiet_lids):
            allowed = self.choices_to(switch).allowed
            # Always the first neighbour: the turns that only these routes make then fall on few switches.
            trees = np.where(allowed, self.channels.numbers, len(self.ranks)).min(axis=0) % len(self.ranks)
            if self.old_ports is not None:
                kept = self._kept(lids, allowed)
                trees = np.where(kept, kept, trees)
            self._write(lids, trees)
        self.tables.ports[:] = self.by_lid.T
        return self.tables

    def _ways_to(self, switch: int) -> _Ways:
        """They are kept for the next pass, as far as there is room."""
        ways = self._ways.get(switch) or _Ways(self.channels, self.choices_to(switch))
        if len(self._ways) * len(self.ranks) < _MOST_CHANNELS_KEPT:
            self._ways[switch] = ways
        return ways

    def _lay_trees_to(self, ways: _Ways, lids: list[int]) -> None:
        """The LIDs are of one switch, and either all have trees from an earlier pass or none has."""
        ranks, senders = self.ranks, self.senders.take(ways.switches)
        next_places = ways.places.take(self.channels.peers)
        if lids[0] in self.laid:
            slots = self.exits.slots_of(self.by_lid[lids])
            trees = self.channels.numbers[slots, self.exits.switches].take(ways.switches, axis=1)
            old_flows = self._flows_of_all(trees, ways)
        else:
            trees = np.zeros((len(lids), len(senders)), np.int64)
            old_flows = None
        kept = None if self.old_ports is None else self._kept(lids, ways.allowed).take(ways.switches, axis=1)
        for row, tree in enumerate(trees):
            if old_flows is not None:
                np.subtract.at(ranks, tree, old_flows[row])
            self._choose(tree, ways, next_places, None if kept is None else kept[row])
            flows, onward = senders.copy(), next_places.take(tree)
            for ring in ways.rings[:0:-1]:
                np.add.at(flows, onward[ring.places], flows[ring.places].copy())
            np.add.at(ranks, tree, flows if self.weights is None else flows * self.weights.take(tree))
        self._write(lids, trees.take(ways.places, axis=1))
        self.laid.update(lids)

    def _choose(self, tree: _Numbers, ways: _Ways, next_places: _Numbers, kept: _Numbers | None) -> None:
        """Make `tree` the lightest one. Meanwhile it also holds the weight of each path, in its high bits."""
        offers = self.ranks.take(ways.channels)
        for places, stretch, starts, peers in ways.rings:
            ring_offers = offers[stretch]
            if stretch.start:
                ring_offers += (tree & self._weight_bits).take(peers)
            np.minimum.reduceat(ring_offers, starts, out=tree[places])
            if kept is not None:
                old = kept[places]
                onward = tree.take(next_places.take(old)) & self._weight_bits
                np.copyto(tree[places], self.ranks.take(old) + onward, where=old != 0)
        tree &= self._channel_bits

    def _flows_of_all(self, trees: _Numbers, ways: _Ways) -> _Numbers:
        """The routes that pass through each switch on their way along each tree, as they count on its channel."""
        flows = np.tile(self.senders.take(ways.switches), (len(trees), 1))
        onward = ways.places.take(self.channels.peers.take(trees)) + np.arange(len(trees))[:, None] * flows.shape[1]
        for ring in ways.rings[:0:-1]:
            np.add.at(flows.ravel(), onward[:, ring.places].ravel(), flows[:, ring.places].flatten())
        return flows if self.weights is None else flows * self.weights.take(trees)

    def _kept(self, lids: list[int], allowed: Mask) -> _Numbers:
        """By [LID, switch], the old channels that are still allowed."""
        assert self.old_ports is not None
        slots = self.exits.allowed_slots(self.old_ports[:, lids].T, allowed)
        return self.channels.numbers[slots, self.exits.switches]

    def _write(self, lids: list[int], channels: _Numbers) -> None:
        """`channels` is by switch, or by [LID, switch]."""
        self.by_lid[lids] = np.where(channels, self.channels.ports.take(channels), self.by_lid[lids])
