"""Taking over the tables that the switches already hold."""

import numpy as np

from emu.base.errors import RoutingError
from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.analysis.previous import aligned_ports
from emu.routing.analysis.topology import Topology
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.lanes.datelines import levels_for_maps
from emu.routing.lanes.service_levels import layer_tables

_ENTRIES_AT_ONCE = 1 << 20


def adopt(fabric: Fabric, tables: Tables, options: RoutingOptions) -> Routing | None:
    """A routing with exactly these ports, or None if they miss a LID or cannot be made safe within the lanes.

    Switches do not hold the SLs of paths, so those are worked out anew. Their SL-to-VL tables stay too if they are
    those of datelines on a torus. Otherwise each SL gets the lane of its own number.
    """
    if not fabric.switches:
        return None
    topology = Topology.in_guid_order(fabric).with_every_lid()
    adopted = topology.local_tables()
    last_steps, adopted.ports = adopted.ports, aligned_ports(topology, tables)
    if not _reaches_everything(topology, adopted, last_steps):
        return None
    note = "The switches' tables reach every port and hold no credit loop, so they were kept."
    routing = Routing(fabric, adopted, engine="adopted", notes=[note])
    if topology.hosts and _keep_datelines(routing, topology, tables.sl_to_vl, options.max_lanes):
        return routing
    try:
        adopted.service_levels, routing.lanes = layer_tables(topology, adopted, max_lanes=options.max_lanes)
    except RoutingError:  # a credit loop among more paths than can be layered
        return None
    return routing if routing.lanes <= options.max_lanes else None


def _keep_datelines(routing: Routing, topology: Topology, held: dict[int, ByteArray], max_lanes: int) -> bool:
    """Give the routing these SL-to-VL tables and the SLs that go with them, if that is safe."""
    maps = {guid: lane_map for guid, lane_map in held.items() if guid in topology.index}
    if all((lane_map == lane_map[-1, -1]).all() for lane_map in maps.values()):  # datelines set the ports apart
        return False
    # Imported here, since `auto` imports this module and few subnets get this far.
    if (found := levels_for_maps(topology, routing.tables, maps, max_lanes)) is None:
        return False
    frame, routing.tables.service_levels, routing.lanes = found
    routing.tables.sl_to_vl = maps
    frame.record_in(routing, topology)
    routing.notes.append("Their SL-to-VL tables put datelines on the rings of a torus, and were kept too.")
    return True


def _reaches_everything(topology: Topology, tables: Tables, last_steps: ByteArray) -> bool:
    """From every host, and from the manager. Other switches only pass packets on, and may lack entries."""
    sources = {host.switch for host in topology.hosts}
    if (manager := topology.index.get(topology.fabric.default_manager_port().guid)) is not None:
        sources.add(manager)
    lids = sorted(lid for guid in tables.lids for lid in tables.lids_at(guid))
    step = max(1, _ENTRIES_AT_ONCE // len(topology))
    batches = (lids[start : start + step] for start in range(0, len(lids), step))
    return all(_arrive(topology, tables.ports[:, some], last_steps[:, some], sorted(sources)) for some in batches)


def _arrive(topology: Topology, ports: ByteArray, last_steps: ByteArray, sources: list[int]) -> bool:
    """Follow all paths at once, twice as far each round. A packet that is delivered or dropped stays where it is."""
    rows = np.arange(len(topology))[:, None]
    delivered = (ports == last_steps) & (ports != NO_ROUTE)
    peers = topology.peers[rows, ports]
    ahead = np.where(peers < 0, rows, peers)
    for _ in range(len(topology).bit_length()):
        if np.take_along_axis(delivered, ahead[sources], axis=0).all():
            return True
        ahead = np.take_along_axis(ahead, ahead, axis=0)
    return bool(np.take_along_axis(delivered, ahead[sources], axis=0).all())
