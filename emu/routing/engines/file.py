"""The `file` engine, which installs tables that someone else made as they are."""

from collections.abc import Iterator

import numpy as np

from emu.base.errors import RoutingError, UsageError
from emu.base.limits import MAX_DATA_LANES, NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.model import Fabric
from emu.fabric.tables import PortGroups, Tables
from emu.routing.changes import aligned_levels, aligned_ports, matching_lids
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.topology import Topology


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Nothing is repaired or added: what the tables lack is warned of, and left without a route."""
    given = options.tables
    if given is None:
        raise UsageError("the file engine needs tables to install, and none were given")
    topology = Topology.in_guid_order(fabric).with_every_lid()
    tables = topology.local_tables()
    if tables.rows.keys().isdisjoint(given.rows):
        raise RoutingError("the tables are for another fabric: none of them is for a switch of this subnet")
    if tables.lids.keys().isdisjoint(given.lids):
        raise RoutingError("the tables name no port of this subnet by its GUID, so their LIDs cannot be matched")
    tables.ports = aligned_ports(topology, given)
    tables.service_levels = aligned_levels(tables, given)
    tables.sl_to_vl = {guid: lanes for guid, lanes in given.sl_to_vl.items() if guid in tables.rows}
    tables.groups = _translated_groups(given, tables, options.ar_sl_mask) if options.ar_mode else None
    warnings = [*given.warnings, *_gaps(topology, given, tables)]
    routing = Routing(fabric, tables, lanes=_lanes(tables), warnings=warnings)
    if moved := sum(given.lids.get(guid, lid) != lid for guid, lid in tables.lids.items()):
        routing.notes.append(f"The tables have other LIDs for {counted(moved, 'port')}; entries were matched by GUID.")
    return routing


def _translated_groups(given: Tables, tables: Tables, sl_mask: int) -> PortGroups | None:
    if (groups := given.groups) is None:
        return None
    if groups.unknown:
        lacking = counted(len(groups.unknown), "switch")
        raise RoutingError(
            f"the tables route adaptively and lack the port groups of {lacking};"
            " ar_updn or ar_ftree would add theirs, and --ar-mode 0 keeps to the static ports"
        )
    new_lids, old_lids = matching_lids(tables, given, groups.numbers.shape[1])
    numbers = np.zeros(tables.ports.shape, groups.numbers.dtype)
    sl_masks = {guid: mask & sl_mask for guid, mask in groups.sl_masks.items() if guid in tables.rows}
    for guid in sl_masks:
        numbers[tables.rows[guid], new_lids] = groups.numbers[given.rows[guid], old_lids]
    return PortGroups(groups.members, numbers, sl_masks) if sl_masks else None


def _lanes(tables: Tables) -> int:
    """Count the lanes up to the highest that an SL in use is mapped to."""
    service = tables.service_levels
    used = np.unique(service.levels[sorted(set(service.rows.values()))]) if service else np.zeros(0, np.uint8)
    used = np.union1d(used, [0])
    lanes = [lane_map[:, :, used] for lane_map in tables.sl_to_vl.values()]
    if len(lanes) < len(tables.rows):
        lanes.append(used)
    return 1 + max(int(found[found < MAX_DATA_LANES].max(initial=0)) for found in lanes)


def _gaps(topology: Topology, given: Tables, tables: Tables) -> Iterator[str]:
    fabric = topology.fabric
    if bare := [topology.labels[at] for guid, at in topology.index.items() if guid not in given.rows]:
        yield f"the tables leave out {counted(len(bare), 'switch')}: {first_few(bare)}"
    ends = sorted((node.address(port).guid, f"{node.label}:{port}") for node, port in fabric.end_ports())
    if strangers := [label for guid, label in ends if guid not in given.lids]:
        yield f"the tables have no LID for {counted(len(strangers), 'port')}: {first_few(strangers)}"
    dead = [
        f"{switch.label}:{port}"
        for switch, row in zip(topology.switches, tables.ports, strict=True)
        for port in np.flatnonzero(np.bincount(row)).tolist()
        if port not in (0, NO_ROUTE) and port not in switch.links
    ]
    if dead:
        yield f"the tables send packets to {counted(len(dead), 'port')} with no cable: {first_few(dead)}"
