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
    """The switches at one distance from the destination, and their allowed channels, each switch's from its start."""

    switches: _Numbers
    starts: _Numbers
    channels: _Numbers
    peers: _Numbers


def _rings(channels: _Channels, choices: Choices) -> list[_Ring]:
    """Nearest first."""
    allowed = np.flatnonzero(choices.allowed.take(channels.cells))
    allowed = allowed[np.argsort(choices.hops[channels.switches[allowed]], kind="stable")]
    owners, peers = channels.switches[allowed], channels.peers[allowed]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    switches = owners[starts]
    bounds = np.searchsorted(choices.hops[switches], np.arange(1, int(choices.hops.max()) + 2)).tolist()
    edges = [*starts.tolist(), len(allowed)]
    return [
        _Ring(switches[a:b], starts[a:b] - edges[a], allowed[edges[a] : edges[b]], peers[edges[a] : edges[b]])
        for a, b in itertools.pairwise(bounds)
    ]


class _Balancer:
    """A tree is the channel that each switch takes toward one LID."""

    def __init__(
        self, topology: Topology, exits: Exits, choices_to: Callable[[int], Choices], old_ports: ByteArray | None
    ) -> None:
        self.topology, self.exits, self.choices_to, self.old_ports = topology, exits, choices_to, old_ports
        self.channels = _Channels(exits)
        self.tables = topology.local_tables()
        self.by_lid = self.tables.ports.T.copy()
        # The routes so far in the high bits and the channel in the low ones, so that one minimum picks the channel.
        self.shift = len(self.channels.cells).bit_length()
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

    def count_kept_trees(self) -> None:
        """Trees that are kept whole go first, so that the displaced routes see their load."""
        for switch, lids in enumerate(self.busy_lids):
            if lids:
                choices = self.choices_to(switch)
                rings = _rings(self.channels, choices)
                for lid in lids:
                    tree = self._kept(lid, choices)
                    if np.count_nonzero(tree) == len(tree) - 1:
                        self.ranks[tree] += self._flows(tree, rings)
                        self._write(lid, tree)
                        self.settled.add(lid)

    def lay_trees(self) -> None:
        for switch, lids in enumerate(self.busy_lids):
            if not self.settled.issuperset(lids):
                choices = self.choices_to(switch)
                rings = _rings(self.channels, choices)
                for lid in itertools.filterfalse(self.settled.__contains__, lids):
                    self._lay_tree(lid, choices, rings)

    def finish(self) -> Tables:
        for switch, lids in enumerate(self.quiet_lids):
            choices = self.choices_to(switch)
            # Always the first neighbour: the turns that only these routes make then fall on few switches.
            first = np.where(choices.allowed, self.channels.numbers, len(self.ranks)).min(axis=0) % len(self.ranks)
            for lid in lids:
                kept = self._kept(lid, choices)
                self._write(lid, np.where(kept, kept, first))
        self.tables.ports[:] = self.by_lid.T
        return self.tables

    def _lay_tree(self, lid: int, choices: Choices, rings: list[_Ring]) -> None:
        if lid in self.laid:
            tree = self.channels.numbers[self.exits.slots_of(self.by_lid[lid]), self.exits.switches]
            self.ranks[tree] -= self._flows(tree, rings)
        tree = self._lightest_tree(rings, None if self.old_ports is None else self._kept(lid, choices))
        self.ranks[tree] += self._flows(tree, rings)
        self._write(lid, tree)
        self.laid.add(lid)

    def _lightest_tree(self, rings: list[_Ring], kept: _Numbers | None) -> _Numbers:
        channel_bits = (1 << self.shift) - 1
        best, weights = np.zeros_like(self.senders), np.zeros_like(self.senders)
        for ring in rings:
            lightest = np.minimum.reduceat(self.ranks.take(ring.channels) + weights.take(ring.peers), ring.starts)
            if kept is not None:
                old = kept[ring.switches]
                lightest = np.where(old, self.ranks[old] + weights[self.channels.peers[old]], lightest)
            best[ring.switches] = lightest
            weights[ring.switches] = lightest & ~channel_bits
        return best & channel_bits

    def _flows(self, tree: _Numbers, rings: list[_Ring]) -> _Numbers:
        """The routes that pass through each switch on their way along a tree, as they count on its channel."""
        flows, next_switches = self.senders.copy(), self.channels.peers.take(tree)
        for ring in rings[:0:-1]:
            np.add.at(flows, next_switches.take(ring.switches), flows.take(ring.switches))
        return flows if self.weights is None else flows * self.weights.take(tree)

    def _kept(self, lid: int, choices: Choices) -> _Numbers:
        if self.old_ports is None:
            return np.zeros_like(self.senders)
        slots = self.exits.allowed_slots(self.old_ports[:, lid], choices.allowed)
        return self.channels.numbers[slots, self.exits.switches]

    def _write(self, lid: int, tree: _Numbers) -> None:
        np.copyto(self.by_lid[lid], self.channels.ports.take(tree), where=tree != 0)
