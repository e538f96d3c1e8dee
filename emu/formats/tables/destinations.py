"""What the writers of dumps share: the ports and switches, in OpenSM's order and words."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.enums import NodeKind
from emu.fabric.hops import all_hops
from emu.fabric.model import End, Fabric, Node, guid_order
from emu.fabric.tables import Tables

# JOINED destinations.py
KIND_NAMES = {NodeKind.HOST: "Channel Adapter", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Router"}
DECIMAL = np.array([list(b"%03d" % value) for value in range(256)], np.uint8)
"""Each byte as three digits."""


class Destination(NamedTuple):
    lid: int
    guid: int
    node: Node
    port: int


def destinations(fabric: Fabric, tables: Tables) -> list[Destination]:
    """The ports that hold a LID, in the order of their base LIDs."""
    ports = ((node.address(port).guid, node, port) for node, port in fabric.end_ports())
    found = [Destination(tables.lids[guid], guid, node, port) for guid, node, port in ports if guid in tables.lids]
    return sorted(found, key=lambda destination: destination.lid)


def every_destination(fabric: Fabric, tables: Tables) -> list[Destination]:
    """The same, with a port once for each of its LIDs."""
    ends = destinations(fabric, tables)
    if tables.lmcs:
        ends = [end._replace(lid=lid) for end in ends for lid in sorted(tables.lids_at(end.guid)) if lid]
    return ends


def switches_of(fabric: Fabric, tables: Tables) -> list[Node]:
    """The switches that have a table, in OpenSM's order."""
    return [fabric.nodes[guid] for guid in sorted(tables.rows, key=guid_order) if guid in fabric.nodes]


# JOINED hop_counts.py
# JOINED The costs between switches, for the dumps that print them.
Costs: TypeAlias = NDArray[np.int32]

FAR = 1 << 24
NO_PATH = 255
"""What a dump prints in place of FAR."""


class HopCounts:
    """The cheapest costs between switches: those given, else the counts of cables, found when first needed."""

    def __init__(self, fabric: Fabric, tables: Tables, costs: Costs | None, weights: Mapping[End, int]) -> None:
        self._fabric, self._rows = fabric, tables.rows
        self._costs = None if costs is None else np.where(costs < 0, FAR, np.minimum(costs, FAR)).astype(np.int32)
        self._weights = {} if costs is None else weights

    def by_port(self, switch: Node) -> Costs:
        """Indexed by [output port, destination switch's row]. Port 0 holds the least cost."""
        if self._costs is None:
            self._costs = self._count_cables()
        costs = np.full((switch.port_count + 1, len(self._costs)), FAR, np.int32)
        costs[0] = self._costs[self._rows[switch.guid]]
        for port, link in switch.links.items():
            if link.peer_guid in self._rows:
                costs[port] = self._costs[self._rows[link.peer_guid]] + self._weights.get(End(switch.guid, port), 1)
        return costs

    def _count_cables(self) -> Costs:
        rows, count = self._rows, len(self._rows)
        switches = [switch for switch in self._fabric.switches if switch.guid in rows]
        neighbours = np.tile(np.arange(count), (max(switch.port_count for switch in switches), 1))
        for switch in switches:
            peers = [rows[link.peer_guid] for link in switch.links.values() if link.peer_guid in rows]
            neighbours[: len(peers), rows[switch.guid]] = peers
        return all_hops(neighbours, np.int32(FAR))
