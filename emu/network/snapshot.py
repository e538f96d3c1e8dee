"""The truth about a network at one moment, read straight from its devices, for the checker."""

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
from emu.network.devices.hardware import LANE_ZERO_FOR_ALL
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
)

T = TypeVar("T", bound=np.generic)

_ACTIVE = int(PortState.ACTIVE)


@attrs.frozen(eq=False, repr=False)
class Snapshot:
    fabric: Fabric
    """The subnet as its working links make it, with the LIDs that its ports hold."""
    tables: Tables
    inactive: frozenset[End]
    """Cabled ports that are not Active."""

    def with_levels(self, levels: ServiceLevels | None, network: Network) -> "Snapshot":
        """No device holds the SLs of paths, so they are given. With them, every switch's lane maps count."""
        if levels is None:
            return self
        maps = {
            switch.node.guid: lane_maps(switch) for switch in network.switches() if switch.node.guid in self.tables.rows
        }
        tables = attrs.evolve(self.tables, service_levels=_widened(levels, self.tables.ports.shape[1]), sl_to_vl=maps)
        return attrs.evolve(self, tables=tables)


def take_snapshot(network: Network, start: End) -> Snapshot:
    """Of the subnet around `start`, with every path on SL 0."""
    fabric = working_fabric(network).subnet(start)
    lids = {}
    for node, number in fabric.end_ports():
        port, port_guid = network.devices[node.guid].ports[number], node.address(number).guid
        lid, lmc = (port.lid, port.info[LMC_AT] & MAX_LMC) if 0 < port.lid <= MAX_UNICAST_LID else (0, 0)
        node.addresses[number] = Address(port_guid, lid, lmc)
        if lid:
            lids[port_guid] = lid
    settings = _port_settings(network, fabric)
    return Snapshot(fabric, held_tables(network, fabric, lids, lmcs_of(fabric), settings), frozenset(settings.states))


def held_tables(
    network: Network, fabric: Fabric, lids: dict[int, int], lmcs: dict[int, int], of_ports: DeviceSettings
) -> Tables:
    """`of_ports` has the settings that PortInfo holds. The others are read here."""
    switches = [switch for switch in network.switches() if switch.node.guid in fabric.nodes]
    rows = {switch.node.guid: row for row, switch in enumerate(switches)}
    width = lid_count(lids, lmcs)
    host_ports = (port for host in fabric.hosts for port in network.devices[host.guid].ports.values())
    arbitration = _arbitration(network, fabric) if network.agent.arbitration_in_use else {}
    settings = attrs.evolve(
        of_ports,
        host_sl_to_vl={port.end: port.lanes for port in host_ports if port.lanes != LANE_ZERO_FOR_ALL},
        unweighted_lanes=_unweighted_lanes(arbitration, of_ports),
        arbitration=arbitration,
        low_tops={switch.node.guid: switch.switch_info.linear_top for switch in switches if _hides(switch, width)},
    )
    tables = Tables(
        rows, _entries(switches, width), lids, lmcs=lmcs, settings=settings, groups=held_groups(switches, width)
    )
    for switch in switches:
        if any(port.lanes[0] or port.lanes_by_input for port in switch.ports.values()):
            tables.sl_to_vl[switch.node.guid] = lane_maps(switch)
    return tables


def working_fabric(network: Network) -> Fabric:
    """Without the cables whose links are down. It shares nodes with the network's own, so do not change it."""
    if not network.changes:
        return network.fabric
    ports = (port for device in network.devices.values() for port in device.ports.values())
    return without_cables(network.fabric, [port.end for port in ports if port.wire and not port.wire.up])


def _port_settings(network: Network, fabric: Fabric) -> DeviceSettings:
    usual_code = min(code for code, lanes in DATA_LANES.items() if lanes >= network.data_lanes)
    states, data_lanes, small_mtus = {}, {}, {}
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
    return DeviceSettings(usual_data_lanes=usual, data_lanes=data_lanes, small_mtus=small_mtus, states=states)


def _arbitration(network: Network, fabric: Fabric) -> dict[End, ArbitrationTables]:
    ports = (network.devices[guid].ports[number] for guid, node in fabric.nodes.items() for number in node.links)
    return {
        port.end: ArbitrationTables(*port.arbitration, VL_HIGH_LIMIT.read(port.info))
        for port in ports
        if port.arbitration is not None
    }


def _unweighted_lanes(arbitration: dict[End, ArbitrationTables], settings: DeviceSettings) -> dict[End, int]:
    found = {}
    for end, tables in arbitration.items():
        weighted = {lane for lane, weight in tables.low + tables.high if weight}
        if lanes := set(range(settings.lanes_at(end))) - weighted:
            found[end] = sum(1 << lane for lane in lanes)
    return found


def held_groups(switches: list[Switch], width: int) -> PortGroups | None:
    """With a row for each of these switches, and `width` LIDs."""
    adapting = {row: switch for row, switch in enumerate(switches) if switch.ar_info.enabled}
    if not adapting:
        return None
    places: dict[tuple[int, ...], int] = {(): 0}
    numbers = np.zeros((len(switches), width), np.uint32)
    for row, switch in adapting.items():
        entries = np.frombuffer(bytes(switch.ar_lft), ENTRY)[: min(width, switch.switch_info.linear_top + 1)]
        place_of = np.zeros(max(switch.groups, default=0) + 2, np.uint32)  # the last is for groups never written
        for number, members in switch.groups.items():
            place_of[number] = places.setdefault(tuple(port.number for port in members), len(places))
        numbers[row, : len(entries)] = place_of.take(entries["group"], mode="clip") * (entries["state"] == FREE)
    sl_masks = {switch.node.guid: switch.ar_info.sl_mask for switch in adapting.values()}
    return PortGroups(list(places), numbers.astype(np.min_scalar_type(len(places))), sl_masks)


def _hides(switch: Switch, width: int) -> bool:
    """Whether its table has a route above its LinearFDBTop, for one of the first `width` LIDs."""
    return bool(switch.lft[switch.switch_info.linear_top + 1 : width].strip(bytes([NO_ROUTE])))


def _entries(switches: list[Switch], width: int) -> ByteArray:
    entries = np.full((len(switches), width), NO_ROUTE, np.uint8)
    for row, switch in zip(entries, switches, strict=True):
        count = min(width, len(switch.lft), switch.switch_info.linear_top + 1)
        row[:count] = np.frombuffer(switch.lft, np.uint8, count)
    return entries


def _widened(service_levels: ServiceLevels, width: int) -> ServiceLevels:
    def widened(table: NDArray[T]) -> NDArray[T]:
        return np.pad(table[:, :width], ((0, 0), (0, max(0, width - table.shape[1]))))

    pathless = None if service_levels.pathless is None else widened(service_levels.pathless)
    return ServiceLevels(service_levels.rows, widened(service_levels.levels), pathless=pathless)


def lane_maps(switch: Switch) -> ByteArray:
    ports = [switch.ports[number] for number in range(len(switch.ports))]
    by_output = np.frombuffer(b"".join(port.lanes for port in ports), np.uint8).reshape(-1, 16)
    lanes = np.broadcast_to(by_output, (len(ports), len(ports), 16))
    if any(port.lanes_by_input for port in ports):
        lanes = lanes.copy()
        for port in ports:
            for input_port, mapping in (port.lanes_by_input or {}).items():
                lanes[input_port, port.number] = np.frombuffer(mapping, np.uint8)
    return lanes
