"""Cheapest paths, which each switch balances over its own ports: OpenSM's default engine, entry for entry.

Host ports are routed switch by switch: the switch with the most hosts first, and ties in the order of the switch list.
The switches' own LIDs come last. Each switch takes, among its ports on a cheapest path, the one with the fewest host
LIDs so far, and then the lowest.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from emu.base.errors import UsageError
from emu.base.limits import MAX_HOP_WEIGHT, NO_ROUTE
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ByteArray
from emu.routing.changes import entries_to_keep
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.topology import Flags, IntArray, Topology

_BARRED = 1 << 29
"""A cost or rank above every real one."""
_SLOT_BITS = 8
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_ONE_LID = 1 << _SLOT_BITS
"""What one more host LID adds to a port's rank. See `_Router.ranks`."""


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    topology = Topology.in_list_order(fabric)
    router = _Router(topology, options.hop_weights)
    if (old_ports := entries_to_keep(topology, previous)) is not None:
        router.keep(old_ports)
    router.fill()
    router.tables.ports[:] = router.by_lid.T
    return Routing(fabric, router.tables, costs=router.costs)


class _Router:
    def __init__(self, topology: Topology, hop_weights: Mapping[End, int]) -> None:
        self.topology = topology
        self.leaving = np.ascontiguousarray(topology.leaving.T)
        self.weights = _channel_weights(topology, hop_weights)
        is_weighted = (self.weights != 1).any()
        self.costs = _cheapest_costs(topology, self.weights) if is_weighted else topology.hops.astype(np.int32)
        self.tables = topology.local_tables()
        self.by_lid = self.tables.ports.T.copy()
        self.ranks = np.arange(topology.width, dtype=np.int32)[:, None].repeat(len(topology), axis=1)
        """By [slot, switch], the host LIDs so far in the high bits and the slot in the low ones. The least is next."""

    def keep(self, old_ports: ByteArray) -> None:
        """Take over the entries that are still on a cheapest path."""
        topology = self.topology
        for lids, step, cheapest in self._destinations():
            for lid in lids:
                channels = topology.channel_at[np.arange(len(topology)), old_ports[:, lid]]
                kept = np.flatnonzero(cheapest.take(channels))
                self.by_lid[lid, kept] = old_ports[kept, lid]
                self.ranks[topology.exit_slots[channels[kept]], kept] += step

    def fill(self) -> None:
        ports = self.topology.ports.take(self.leaving)
        for lids, step, cheapest in self._destinations():
            offers = self.ranks + ~cheapest.take(self.leaving) * np.int32(_BARRED)
            for lid in lids:
                switches = np.flatnonzero(self.by_lid[lid] == NO_ROUTE)
                cells = (offers.min(axis=0).take(switches) & _SLOT_MASK) * len(self.topology) + switches
                self.by_lid[lid][switches] = ports.take(cells)
                self.ranks.ravel()[cells] += step
                offers.ravel()[cells] += step

    def _destinations(self) -> Iterator[tuple[list[int], int, Flags]]:
        """Give the LIDs of one switch, what each adds to the rank of a port, and the cheapest channels there."""
        host_lids: list[list[int]] = [[] for _ in self.topology.switches]
        for host in self.topology.hosts:
            host_lids[host.switch].append(host.lid)
        for switch in sorted(range(len(host_lids)), key=lambda switch: -len(host_lids[switch])):
            if host_lids[switch]:
                yield host_lids[switch], _ONE_LID, self._cheapest_channels(switch)
        for switch, lid in enumerate(self.topology.switch_lids.tolist()):
            yield [lid], 0, self._cheapest_channels(switch)

    def _cheapest_channels(self, destination: int) -> Flags:
        costs = self.costs[:, destination].copy()
        cheapest: Flags = costs.take(self.topology.receivers) + self.weights == costs.take(self.topology.senders)
        return cheapest


def _channel_weights(topology: Topology, hop_weights: Mapping[End, int]) -> IntArray:
    weights = np.ones(topology.missing + 1, np.int32)
    for (guid, port), weight in hop_weights.items():
        if not 1 <= weight <= MAX_HOP_WEIGHT:
            raise UsageError(f"a hop weight is from 1 to {MAX_HOP_WEIGHT}, not {weight} (port {port} of {guid:#018x})")
        # A weight may name a switch or a cable that is down just now.
        if guid in topology.index and port in topology.fabric.nodes[guid].links:
            weights[topology.channel_at[topology.index[guid], port]] = weight
    weights[topology.missing] = 1
    return weights


def _cheapest_costs(topology: Topology, weights: IntArray) -> IntArray:
    """The cost by [switch, destination].

    Bellman-Ford relaxes a switch's whole row whenever a neighbour's has changed.
    """
    costs = np.full((len(topology), len(topology)), _BARRED, np.int32)
    np.fill_diagonal(costs, 0)
    stale = np.ones(len(topology), np.bool_)
    while stale.any():
        for switch in np.flatnonzero(stale):
            stale[switch] = False
            peers = topology.neighbours[:, switch]
            offered = (costs[peers] + weights[topology.leaving[switch], None]).min(axis=0)
            if (offered < costs[switch]).any():
                np.minimum(costs[switch], offered, out=costs[switch])
                stale[peers] = True
    return costs
