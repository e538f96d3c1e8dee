"""Cheapest paths, which each switch balances over its own ports: OpenSM's default engine, entry for entry.

Host ports are routed switch by switch: the switch with the most first, and ties in the order of the switch list. The
switches' own LIDs come last. Each switch takes, among its ports on a cheapest path, the one with the fewest host LIDs
so far, and then the lowest.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from emu.base.errors import UsageError
from emu.base.limits import MAX_HOP_WEIGHT, NO_ROUTE
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ByteArray
from emu.routing.analysis.exits import Exits, Mask
from emu.routing.analysis.previous import entries_to_keep
from emu.routing.analysis.topology import IntArray, Topology
from emu.routing.contract import Routing, RoutingOptions

_BARRED = 1 << 29
_SLOT_BITS = 8
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_ONE_LID = 1 << _SLOT_BITS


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
        self.exits = Exits(topology)
        self.weights = np.ascontiguousarray(_exit_weights(topology, self.exits, hop_weights))
        weighted = bool((self.weights != 1).any())
        self.costs = _cheapest_costs(self.exits, self.weights) if weighted else topology.hops.astype(np.int32)
        self.tables = topology.local_tables()
        self.by_lid = self.tables.ports.T.copy()
        # Host LIDs so far in the high bits and the slot in the low ones, so that one minimum picks the port.
        slots, switches = self.weights.shape
        self.ranks = np.repeat(np.arange(slots, dtype=np.int32)[:, None], switches, axis=1)

    def keep(self, old_ports: ByteArray) -> None:
        """Take over the entries that are still on a cheapest path."""
        exits = self.exits
        for lids, step, cheapest in self._destinations():
            for lid in lids:
                slots = exits.allowed_slots(old_ports[:, lid], cheapest)
                kept = np.flatnonzero(slots != exits.spare_slot)
                self.by_lid[lid, kept] = old_ports[kept, lid]
                self.ranks[slots[kept], kept] += step

    def fill(self) -> None:
        ranks, ports, count = self.ranks.ravel(), self.exits.ports.ravel(), len(self.topology)
        for lids, step, cheapest in self._destinations():
            offers = self.ranks + ~cheapest * np.int32(_BARRED)
            for lid in lids:
                switches = np.flatnonzero(self.by_lid[lid] == NO_ROUTE)
                cells = (offers.min(axis=0).take(switches) & _SLOT_MASK) * count + switches
                self.by_lid[lid][switches] = ports.take(cells)
                ranks[cells] += step
                offers.ravel()[cells] += step

    def _destinations(self) -> Iterator[tuple[list[int], int, Mask]]:
        """The LIDs at one switch, what each adds to the rank of a port, and the exits on a cheapest path to them."""
        host_lids: list[list[int]] = [[] for _ in self.topology.switches]
        for host in self.topology.hosts:
            host_lids[host.switch].append(host.lid)
        for switch in sorted(range(len(host_lids)), key=lambda switch: -len(host_lids[switch])):
            if host_lids[switch]:
                yield host_lids[switch], _ONE_LID, self._cheapest_exits(switch)
        for switch, lid in enumerate(self.topology.switch_lids.tolist()):
            yield [lid], 0, self._cheapest_exits(switch)

    def _cheapest_exits(self, destination: int) -> Mask:
        costs = self.costs[:, destination].copy()
        cheapest: Mask = costs.take(self.exits.peers) + self.weights == costs
        return cheapest


def _exit_weights(topology: Topology, exits: Exits, hop_weights: Mapping[End, int]) -> IntArray:
    by_port = np.ones((len(topology), 256), np.int32)
    for (guid, port), weight in hop_weights.items():
        if not 1 <= weight <= MAX_HOP_WEIGHT:
            raise UsageError(f"a hop weight is from 1 to {MAX_HOP_WEIGHT}, not {weight} (port {port} of {guid:#018x})")
        # A weight may name a switch or a cable that is down just now.
        if guid in topology.index and port in topology.fabric.nodes[guid].links:
            by_port[topology.index[guid], port] = weight
    return by_port[exits.switches, exits.ports]


def _cheapest_costs(exits: Exits, weights: IntArray) -> IntArray:
    """Bellman and Ford's relaxation, toward all destinations at once, of the rows whose neighbours have changed."""
    count = len(exits.switches)
    costs = np.full((count, count), _BARRED, np.int32)
    np.fill_diagonal(costs, 0)
    stale = np.ones(count, np.bool_)
    while stale.any():
        for switch in np.flatnonzero(stale):
            stale[switch] = False
            peers = exits.peers[:, switch]
            offered = (costs[peers] + weights[:, switch, None]).min(axis=0)
            if (offered < costs[switch]).any():
                np.minimum(costs[switch], offered, out=costs[switch])
                stale[peers] = True
    return costs
