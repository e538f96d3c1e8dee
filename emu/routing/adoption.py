"""Taking over someone else's tables: as they are, or with their gaps filled."""

import attrs
import numpy as np

from emu.base.errors import RoutingError
from emu.base.limits import NO_ROUTE
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.routing.changes import aligned_ports
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.lanes.datelines import levels_for_maps
from emu.routing.lanes.service_levels import layer_tables
from emu.routing.paths import Step, arriving, batches
from emu.routing.topology import Flags, Topology


def adopt(fabric: Fabric, tables: Tables, options: RoutingOptions) -> Routing | None:
    """Make a routing with exactly these ports. Return None if they miss a LID or cannot be made safe within the lanes.

    Switches do not hold the SLs of paths, so those are worked out anew. The SL-to-VL tables stay too if they are
    those of datelines on a torus. Otherwise each SL gets the lane of its own number.
    """
    if not fabric.switches:
        return None
    topology = Topology.in_guid_order(fabric).with_every_lid()
    adopted = topology.local_tables()
    last_steps = adopted.ports
    adopted.ports = aligned_ports(topology, tables)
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
    if all((lane_map == lane_map[-1, -1]).all() for lane_map in maps.values()):  # With datelines, ports' maps differ.
        return False
    if (found := levels_for_maps(topology, routing.tables, maps, max_lanes)) is None:
        return False
    torus, routing.tables.service_levels, routing.lanes = found
    routing.tables.sl_to_vl = maps
    torus.record_in(routing, topology)
    routing.notes.append("Their SL-to-VL tables put datelines on the rings of a torus, and were kept too.")
    return True


def _reaches_everything(topology: Topology, tables: Tables, last_steps: ByteArray) -> bool:
    """Whether every host, and the manager, reaches every LID.

    Other switches only pass packets on, and may have gaps.
    """
    sources = topology.has_hosts.copy()
    if (manager := topology.index.get(topology.fabric.default_manager_port().guid)) is not None:
        sources[manager] = True
    lids = [lid for guid in tables.lids for lid in tables.lids_at(guid)]
    return bool(arriving(topology, tables.ports[:, lids], last_steps[:, lids])[sources].all())


def fill_gaps(given: Routing, routed: Routing, options: RoutingOptions) -> Routing:
    """Complete the `given` tables: each entry that does not deliver is taken from `routed`, of the same fabric.

    An entry that only leads into a gap, such as a replaced switch, stays if it brings the packet nearer by `routed`'s
    paths, unless the tables then need more lanes. If `routed` has port groups, it is used as it is: its engine has
    already kept each given entry that is safe beside the groups.
    """
    topology = Topology.in_guid_order(given.fabric).with_every_lid()
    local = topology.local_tables()
    old, new = aligned_ports(topology, given.tables), aligned_ports(topology, routed.tables)
    start = np.where(local.ports == NO_ROUTE, old, local.ports)
    delivering = arriving(topology, start, local.ports)
    adds_groups = routed.tables.groups is not None and given.tables.groups is None
    if np.array_equal(np.where(delivering, start, new), old) and not adds_groups:
        return attrs.evolve(given, notes=[*given.notes, "The given tables have no gap, so they were installed."])
    candidates = (np.where(kept, start, new) for kept in (delivering | _nearing(topology, start, new), delivering))
    fitting = []
    for ports in candidates:
        is_routed = routed.tables.groups is not None or np.array_equal(ports, new)
        if filled := routed if is_routed else adopt(given.fabric, attrs.evolve(local, ports=ports), options):
            fitting.append(filled)
            if filled.lanes <= max(given.lanes, routed.lanes):
                break
    best = min(fitting, key=lambda routing: routing.lanes, default=routed)
    if not fitting:
        lanes = counted(options.max_lanes, "lane")
        best.warnings.append(f"with their gaps filled, the given tables hold a credit loop on {lanes}, so more changed")
    if best is not routed:
        best.engine = given.engine
        best.notes = []
    ports = aligned_ports(topology, best.tables)
    kept, changed = (np.count_nonzero(flags & (ports != NO_ROUTE)) for flags in (ports == old, ports != old))
    entries = counted(int(kept), "given entry was", "given entries were")
    best.notes.append(f"{entries} kept, and {routed.engine} routed the other {changed:,}.")
    best.warnings += options.tables.warnings if options.tables else []
    return best


def _nearing(topology: Topology, old: ByteArray, new: ByteArray) -> Flags:
    """By [switch, LID], whether the old entry leads to a switch whose new path arrives and is shorter."""
    nearing = np.zeros(old.shape, bool)
    for batch in batches(old.shape[1], len(topology)):
        ahead = Step(topology, old[:, batch]).next
        step = Step(topology, new[:, batch])
        hops = step.moves.astype(np.intp)
        last = step.next
        for _ in range(len(old).bit_length()):
            hops += hops.take(last)
            last = last.take(last)
        nearing[:, batch] = (step.delivers.take(last).take(ahead) & (hops.take(ahead) < hops)).reshape(len(old), -1)
    return nearing
