"""The state of a network at one moment, read directly from its devices and not by SMPs. The checker judges it."""

from typing import TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.enums import PortState
from emu.base.limits import MAX_LMC, MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.lids import lmcs_of
from emu.fabric.model import Address, End, Fabric
from emu.fabric.parts import without_cables
from emu.fabric.tables import ArbitrationTables, ByteArray, DeviceSettings, PortGroups, ServiceLevels, Tables, lid_count
from emu.network.devices.hardware import VL0_FOR_ALL
from emu.network.devices.switch import Switch
from emu.network.network import Network
from emu.wire.adaptive import ENTRY, FREE
from emu.wire.port_info import (
    DATA_LANES,
    LMC_AT,
    MTU_4096,
    NEIGHBOUR_MTU_AT,
    OPERATIONAL_VLS_AT,
    STATE_AT,
    VL_HIGH_LIMIT,
    lid_of,
)

T = TypeVar("T", bound=np.generic)

_ACTIVE = int(PortState.ACTIVE)


@attrs.frozen(eq=False, repr=False)
class Snapshot:
    fabric: Fabric
    """The subnet without the links that are down, with the LIDs that its ports hold."""
    tables: Tables
    inactive: frozenset[End]
    """The cabled ports that are not Active."""
    host_guids: dict[End, int]
    """The GUID of each host port that has a LID."""

    def with_levels(self, levels: ServiceLevels | None, network: Network) -> "Snapshot":
        """Return a copy with each path's SL, which no device holds, and with the SL-to-VL tables of every switch."""
        if levels is None:
            return self
        maps = {
            switch.node.guid: lane_maps(switch) for switch in network.switches() if switch.node.guid in self.tables.rows
        }
        tables = attrs.evolve(self.tables, service_levels=_resized(levels, self.tables.ports.shape[1]), sl_to_vl=maps)
        return attrs.evolve(self, tables=tables)


def take_snapshot(network: Network, start: End) -> Snapshot:
    """Read the subnet that `start` belongs to. Every path is taken to be on SL 0."""
    fabric = working_fabric(network).subnet(start)
    lids = {}
    host_guids = {}
    for node, number in fabric.end_ports():
        info = network.devices[node.guid].ports[number].info
        port_guid = node.address(number).guid
        if 0 < (lid := lid_of(info)) <= MAX_UNICAST_LID:
            node.addresses[number] = Address(port_guid, lid, info[LMC_AT] & MAX_LMC)
            lids[port_guid] = lid
            if number:
                host_guids[End(node.guid, number)] = port_guid
        else:
            node.addresses[number] = Address(port_guid, 0, 0)
    settings = _port_settings(network, fabric)
    tables = held_tables(network, fabric, lids, lmcs_of(fabric), settings)
    for switch in network.switches():
        has_map = any(port.lanes[0] or port.lanes_by_input for port in switch.ports.values())
        if has_map and switch.node.guid in fabric.nodes:
            tables.sl_to_vl[switch.node.guid] = lane_maps(switch)
    return Snapshot(fabric, tables, frozenset(settings.states), host_guids)


def held_tables(
    network: Network, fabric: Fabric, lids: dict[int, int], lmcs: dict[int, int], port_settings: DeviceSettings
) -> Tables:
    """Read all the tables that the switches hold, except SL-to-VL.

    `port_settings` comes from `_port_settings`. The result's settings add VL arbitration and LinearFDBTop to it.
    """
    switches = [switch for switch in network.switches() if switch.node.guid in fabric.nodes]
    rows = {switch.node.guid: row for row, switch in enumerate(switches)}
    width = lid_count(lids, lmcs)
    arbitration = _arbitration(network, fabric) if network.agent.arbitration_in_use else {}
    settings = attrs.evolve(
        port_settings,
        unweighted_lanes=_unweighted_lanes(arbitration, port_settings),
        arbitration=arbitration,
        low_tops={
            switch.node.guid: switch.switch_info.linear_top
            for switch in switches
            if _has_routes_above_top(switch, width)
        },
    )
    return Tables(rows, _lfts(switches, width), lids, lmcs=lmcs, settings=settings, groups=held_groups(switches, width))


def working_fabric(network: Network) -> Fabric:
    """Return the fabric without the links that are down. Do not change it: it shares `network.fabric`'s nodes."""
    if not network.changes:
        return network.fabric
    ports = (port for device in network.devices.values() for port in device.ports.values())
    return without_cables(network.fabric, [port.end for port in ports if port.wire and not port.wire.up])


def _port_settings(network: Network, fabric: Fabric) -> DeviceSettings:
    """Collect the hosts' SL-to-VL tables, and the cabled ports that differ from the norm.

    The norm is a port that is Active, has the network's number of operational VLs, and has an MTU of 4,096 bytes.
    """
    usual_code = min(code for code, lanes in DATA_LANES.items() if lanes >= network.data_lanes)
    states = {}
    data_lanes = {}
    small_mtus = {}
    for guid, node in fabric.nodes.items():
        ports = network.devices[guid].ports
        for number in node.links:
            info = ports[number].info
            if (state := info[STATE_AT] & 0xF) != _ACTIVE:
                states[End(guid, number)] = PortState(state)
            if (code := info[OPERATIONAL_VLS_AT] >> 4) != usual_code:
                data_lanes[End(guid, number)] = DATA_LANES[code]
            if (code := info[NEIGHBOUR_MTU_AT] >> 4) < MTU_4096:
                small_mtus[End(guid, number)] = 128 << code
    usual = DATA_LANES[usual_code]
    host_ports = (port for host in fabric.hosts for port in network.devices[host.guid].ports.values())
    return DeviceSettings(
        usual_data_lanes=usual,
        data_lanes=data_lanes,
        small_mtus=small_mtus,
        states=states,
        host_sl_to_vl={port.end: port.lanes for port in host_ports if port.lanes != VL0_FOR_ALL},
    )


def _arbitration(network: Network, fabric: Fabric) -> dict[End, ArbitrationTables]:
    ports = (network.devices[guid].ports[number] for guid, node in fabric.nodes.items() for number in node.links)
    return {
        port.end: ArbitrationTables(*port.arbitration, VL_HIGH_LIMIT.read(port.info))
        for port in ports
        if port.arbitration is not None
    }


def _unweighted_lanes(arbitration: dict[End, ArbitrationTables], settings: DeviceSettings) -> dict[End, int]:
    """Return for each port a mask of the operational VLs that have no weight in either table, and so never send."""
    found = {}
    for end, tables in arbitration.items():
        weighted = {lane for lane, weight in tables.low + tables.high if weight}
        if lanes := set(range(settings.lanes_at(end))) - weighted:
            found[end] = sum(1 << lane for lane in lanes)
    return found


def held_groups(switches: list[Switch], width: int) -> PortGroups | None:
    """Read the adaptive routing tables, with a row for each switch and `width` LIDs. Return None if none is enabled."""
    adapting = {row: switch for row, switch in enumerate(switches) if switch.ar_info.enabled}
    if not adapting:
        return None
    set_numbers: dict[tuple[int, ...], int] = {(): 0}  # numbers each distinct set of ports, across all switches
    numbers = np.zeros((len(switches), width), np.uint32)
    for row, switch in adapting.items():
        entries = np.frombuffer(bytes(switch.ar_lft), ENTRY)[: min(width, switch.switch_info.linear_top + 1)]
        set_of_group = np.zeros(max(switch.groups, default=0) + 2, np.uint32)  # the last is for groups never written
        for number, members in switch.groups.items():
            set_of_group[number] = set_numbers.setdefault(tuple(port.number for port in members), len(set_numbers))
        is_adaptive = entries["state"] == FREE
        numbers[row, : len(entries)] = set_of_group.take(entries["group"], mode="clip") * is_adaptive
    sl_masks = {switch.node.guid: switch.ar_info.sl_mask for switch in adapting.values()}
    return PortGroups(list(set_numbers), numbers.astype(np.min_scalar_type(len(set_numbers))), sl_masks)


def _has_routes_above_top(switch: Switch, width: int) -> bool:
    """Tell whether the LFT has a route for a LID above LinearFDBTop and below `width`."""
    return bool(switch.lft[switch.switch_info.linear_top + 1 : width].strip(bytes([NO_ROUTE])))


def _lfts(switches: list[Switch], width: int) -> ByteArray:
    entries = np.full((len(switches), width), NO_ROUTE, np.uint8)
    for row, switch in zip(entries, switches, strict=True):
        count = min(width, len(switch.lft), switch.switch_info.linear_top + 1)
        row[:count] = np.frombuffer(switch.lft, np.uint8, count)
    return entries


def _resized(service_levels: ServiceLevels, width: int) -> ServiceLevels:
    """Cut or pad the tables to `width` LIDs."""

    def resized(table: NDArray[T]) -> NDArray[T]:
        return np.pad(table[:, :width], ((0, 0), (0, max(0, width - table.shape[1]))))

    pathless = None if service_levels.pathless is None else resized(service_levels.pathless)
    return ServiceLevels(service_levels.rows, resized(service_levels.levels), pathless=pathless)


def lane_maps(switch: Switch) -> ByteArray:
    """Return the switch's VLs, indexed by input port, output port and SL."""
    ports = [switch.ports[number] for number in range(len(switch.ports))]
    by_output = np.frombuffer(b"".join(port.lanes for port in ports), np.uint8).reshape(-1, 16)
    lanes = np.broadcast_to(by_output, (len(ports), len(ports), 16))
    if any(port.lanes_by_input for port in ports):
        lanes = lanes.copy()
        for port in ports:
            for input_port, mapping in (port.lanes_by_input or {}).items():
                lanes[input_port, port.number] = np.frombuffer(mapping, np.uint8)
    return lanes
