"""The truth about a network at one moment, read straight from its devices, for the checker."""

from collections.abc import Iterable

import attrs
import numpy as np

from emu.base.enums import PortState
from emu.base.limits import MAX_LMC, MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.lids import lmcs_of
from emu.fabric.model import Address, End, Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables, lid_count
from emu.network.hardware import DevicePort
from emu.network.network import Network
from emu.network.switch import Switch
from emu.wire.port_info import LMC_AT, STATE_AT

_DOWN, _ACTIVE = int(PortState.DOWN), int(PortState.ACTIVE)


@attrs.frozen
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
    lids, inactive = {}, []
    for guid, node in fabric.nodes.items():
        ports = network.devices[guid].ports
        for number in node.links:
            if ports[number].info[STATE_AT] & 0xF != _ACTIVE:
                inactive.append(End(guid, number))
    for node, number in fabric.end_ports():
        port, port_guid = network.devices[node.guid].ports[number], node.address(number).guid
        lid, lmc = (port.lid, port.info[LMC_AT] & MAX_LMC) if 0 < port.lid <= MAX_UNICAST_LID else (0, 0)
        node.addresses[number] = Address(port_guid, lid, lmc)
        if lid:
            lids[port_guid] = lid
    return Snapshot(fabric, held_tables(network, fabric, lids, lmcs_of(fabric)), frozenset(inactive))


def held_tables(network: Network, fabric: Fabric, lids: dict[int, int], lmcs: dict[int, int]) -> Tables:
    switches = [switch for switch in network.switches() if switch.node.guid in fabric.nodes]
    rows = {switch.node.guid: row for row, switch in enumerate(switches)}
    tables = Tables(rows, _entries(switches, lid_count(lids, lmcs)), lids, lmcs=lmcs)
    for switch in switches:
        if any(port.lanes[0] or port.lanes_by_input for port in switch.ports.values()):
            tables.sl_to_vl[switch.node.guid] = lane_maps(switch)
    return tables


def inactive_ports(network: Network) -> frozenset[End]:
    return inactive_among(port for device in network.devices.values() for port in device.ports.values())


def inactive_among(ports: Iterable[DevicePort]) -> frozenset[End]:
    """Those whose link is up, and which are not Active."""
    return frozenset(port.end for port in ports if _DOWN < port.info[STATE_AT] & 0xF < _ACTIVE and port.number)


def working_fabric(network: Network) -> Fabric:
    """Without the cables whose links are down. It shares nodes with the network's own, so do not change it."""
    if not network.changes:
        return network.fabric
    from emu.fabric.parts import without_cables

    ports = (port for device in network.devices.values() for port in device.ports.values())
    return without_cables(network.fabric, [port.end for port in ports if port.wire and not port.wire.up])


def _entries(switches: list[Switch], width: int) -> ByteArray:
    entries = np.full((len(switches), width), NO_ROUTE, np.uint8)
    for row, switch in zip(entries, switches, strict=True):
        count = min(width, len(switch.lft), switch.switch_info.linear_top + 1)
        row[:count] = np.frombuffer(switch.lft, np.uint8, count)
    return entries


def _widened(service_levels: ServiceLevels, width: int) -> ServiceLevels:
    levels = service_levels.levels[:, :width]
    return ServiceLevels(service_levels.rows, np.pad(levels, ((0, 0), (0, width - levels.shape[1]))))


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
