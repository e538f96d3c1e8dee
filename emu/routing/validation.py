"""Checks on what goes into an engine, and on the form of what a user's engine gives back."""

from collections.abc import Iterator

import numpy as np

from emu.base.errors import RoutingError, UsageError
from emu.base.limits import MAX_DATA_LANES, MAX_UNICAST_LID, SERVICE_LEVELS
from emu.fabric.model import End, Fabric
from emu.fabric.tables import PortGroups, ServiceLevels, Tables
from emu.routing.contract import Routing
from emu.wire.adaptive import ALL_LEVELS, GROUP_CAPACITY


def check_subnet(fabric: Fabric) -> None:
    """Check what engines take for granted: the switches are connected, and each port has a LID of its own."""
    holders: dict[int, tuple[int, int]] = {}
    for node, port in fabric.end_ports():
        _, base, lmc = node.address(port)
        if not 0 < base <= MAX_UNICAST_LID:
            raise UsageError(f"{node.label}:{port} has no valid LID")
        for lid in range(base, base + (1 << lmc)):
            if lid in holders:
                raise UsageError(f"{fabric.label(End(*holders[lid]))} and {node.label}:{port} share LID {lid}")
            holders[lid] = node.guid, port
    if switches := fabric.switches:
        reached = fabric.hops_from(End(switches[0].guid, 0))
        if apart := next((switch for switch in switches if switch.guid not in reached), None):
            raise UsageError(f"no path joins {switches[0].label} and {apart.label}; route one subnet at a time")


def check_result(engine: str, fabric: Fabric, result: object) -> Routing:
    """Check that a user's routing has a form that can be installed. Whether it is sound is for the checker to say."""
    if not isinstance(result, Routing):
        raise RoutingError(f"engine {engine} must return a Routing, not {type(result).__name__}")
    if fault := next(_routing_faults(fabric, result), None):
        raise RoutingError(f"engine {engine} returned a Routing that cannot be installed: {fault}")
    return result


def _routing_faults(fabric: Fabric, routing: Routing) -> Iterator[str]:
    """Yield what is wrong, in words. Each check relies on those before it, so only the first fault may be asked for."""
    if not isinstance(routing.fabric, Fabric) or not isinstance(routing.tables, Tables):
        yield "its first two fields must be a Fabric and Tables"
    if not isinstance(routing.lanes, int) or routing.lanes < 1:
        yield f"lanes must be a whole number from 1 up, not {routing.lanes!r}"
    for name, sentences in (("notes", routing.notes), ("warnings", routing.warnings)):
        if not isinstance(sentences, list) or not all(isinstance(sentence, str) for sentence in sentences):
            yield f"{name} must be a list of strings"
    yield from _table_faults(fabric, routing.tables)
    yield from _group_faults(fabric, routing.tables)
    yield from _lane_faults(routing.tables, routing.lanes)
    if not isinstance(routing.host_order, list) or not all(
        guid is None or (isinstance(guid, int) and guid in routing.tables.lids) for guid in routing.host_order
    ):
        yield "host_order must be a list of the fabric's port GUIDs, with None for a gap"
    yield from _diagnostic_faults(routing)


def _diagnostic_faults(routing: Routing) -> Iterator[str]:
    """Check the fields that go only into summaries, dump files and drawings."""
    for name, guids in (("roots", routing.roots), ("compute_nodes", routing.compute_nodes)):
        if not _are_numbers(guids):
            yield f"{name} must be a list of GUIDs"
    if routing.mesh_dims is not None and not _are_numbers(routing.mesh_dims):
        yield "mesh_dims must be a tuple of int, or None"
    if not isinstance(routing.levels, dict) or not _are_numbers([*routing.levels, *routing.levels.values()]):
        yield "levels must be a dict from switch GUID to int"
    for name, pairs in (("missing_cables", routing.missing_cables), ("extra_cables", routing.extra_cables)):
        if not isinstance(pairs, list | tuple) or not all(_are_numbers(pair) and len(pair) == 2 for pair in pairs):
            yield f"{name} must be a list of pairs of switch GUIDs"
    costs = routing.costs
    count = len(routing.tables.ports)
    if costs is not None and not (isinstance(costs, np.ndarray) and costs.shape == (count, count)):
        yield f"costs must be a numpy array of shape ({count}, {count}), or None"


def _are_numbers(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, int) for value in values)


def _table_faults(fabric: Fabric, tables: Tables) -> Iterator[str]:
    yield from _array_faults("tables.ports", tables.ports, "switch", "LID")
    yield from _row_faults("tables.rows", tables.rows, len(tables.ports))
    yield from (f"tables.rows lacks {switch.label}" for switch in fabric.switches if switch.guid not in tables.rows)
    if not isinstance(tables.lids, dict):
        yield "tables.lids must be a dict from port GUID to LID"
    for node, port in fabric.end_ports():
        guid, lid, _ = node.address(port)
        if tables.lids.get(guid) != lid:
            yield f"tables.lids must give {node.label}:{port} the LID that it holds, {lid}"
        if lid >= tables.ports.shape[1]:
            yield f"tables.ports has no column for LID {lid}"
    if len(tables.lids) > sum(1 for _ in fabric.end_ports()):
        yield "tables.lids names a port that is not in the fabric"


def _group_faults(fabric: Fabric, tables: Tables) -> Iterator[str]:
    if (groups := tables.groups) is None:
        return
    if not isinstance(groups, PortGroups):
        yield "tables.groups must be PortGroups or None"
    members = groups.members
    numbers = groups.numbers
    if not isinstance(members, list) or members[:1] != [()]:
        yield "groups.members must be a list that starts with (), which stands for the static port"
    for ports in members:
        if not (isinstance(ports, tuple) and _are_numbers(ports) and list(ports) == sorted(set(ports))):
            yield f"each of groups.members must be a tuple of int in rising order, not {ports!r}"
    if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "u" or numbers.shape != tables.ports.shape:
        yield "groups.numbers must be a numpy array of unsigned integers, shaped like tables.ports"
    if numbers.max(initial=0) >= len(members):
        yield f"groups.numbers has {numbers.max()}, and groups.members ends at {len(members) - 1}"
    if groups.unknown:
        yield "groups.unknown must be empty"
    switches = {switch.guid: switch for switch in fabric.switches}
    if not isinstance(groups.sl_masks, dict) or not all(
        guid in switches and isinstance(mask, int) and 0 <= mask <= ALL_LEVELS for guid, mask in groups.sl_masks.items()
    ):
        yield f"groups.sl_masks must be a dict from switch GUID to a mask from 0 to {ALL_LEVELS:#x}"
    for switch in map(switches.__getitem__, groups.sl_masks):
        own = [members[place] for place in np.unique(numbers[tables.rows[switch.guid]]).tolist() if members[place]]
        if len(own) > GROUP_CAPACITY:
            yield f"{switch.label} has {len(own):,} groups, and a switch holds {GROUP_CAPACITY:,}"
        for ports in own:
            if ports[0] < 1 or ports[-1] > switch.port_count:
                yield f"{switch.label} has the group {ports}, and its ports are 1 to {switch.port_count}"


def _lane_faults(tables: Tables, lanes: int) -> Iterator[str]:
    if not isinstance(tables.sl_to_vl, dict):
        yield "tables.sl_to_vl must be a dict from switch GUID to an array"
    for lane_map in tables.sl_to_vl.values():
        yield from _array_faults("each map in tables.sl_to_vl", lane_map, "input port", "output port", "SL")
        if lane_map.shape[2] != SERVICE_LEVELS or lane_map.max(initial=0) > MAX_DATA_LANES:
            yield "each map in tables.sl_to_vl must give 16 SLs a lane from 0 to 15"
    if (service := tables.service_levels) is None:
        return
    if not isinstance(service, ServiceLevels):
        yield "tables.service_levels must be ServiceLevels or None"
    yield from _array_faults("service_levels.levels", service.levels, "source", "LID")
    yield from _row_faults("service_levels.rows", service.rows, len(service.levels))
    if service.levels.shape[1] <= max(tables.lids.values()):
        yield f"service_levels.levels has no column for LID {max(tables.lids.values())}"
    highest = int(service.levels.max(initial=0))
    if highest >= SERVICE_LEVELS:
        yield f"a service level is from 0 to {SERVICE_LEVELS - 1}, not {highest}"
    if highest >= lanes and not tables.sl_to_vl:
        yield f"it uses SL {highest}, so lanes must be at least {highest + 1}, not {lanes}"


def _array_faults(name: str, array: object, *axes: str) -> Iterator[str]:
    if not isinstance(array, np.ndarray) or array.dtype != np.uint8 or array.ndim != len(axes):
        yield f"{name} must be a numpy array of uint8, indexed by [{', '.join(axes)}]"


def _row_faults(name: str, rows: object, count: int) -> Iterator[str]:
    if not isinstance(rows, dict) or not all(
        isinstance(row, int | np.integer) and 0 <= row < count for row in rows.values()
    ):
        yield f"{name} must be a dict from GUID to a row from 0 to {count - 1}"
