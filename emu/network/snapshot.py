"""The truth about a network at one moment, read straight from its devices, for the checker."""

import attrs
import numpy as np

from emu.base.enums import PortState
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import Address, End, Fabric
from emu.fabric.tables import ByteArray, ServiceLevels, Tables
from emu.network.network import Network
from emu.network.switch import Switch
from emu.wire.port_info import STATE_AT

_ACTIVE = int(PortState.ACTIVE)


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
            switch.node.guid: _lanes(switch) for switch in network.switches() if switch.node.guid in self.tables.rows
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
        lid, port_guid = network.devices[node.guid].ports[number].lid, node.address(number).guid
        node.addresses[number] = Address(port_guid, lid if lid <= MAX_UNICAST_LID else 0)
        if 0 < lid <= MAX_UNICAST_LID:
            lids[port_guid] = lid
    switches = [switch for switch in network.switches() if switch.node.guid in fabric.nodes]
    rows = {switch.node.guid: row for row, switch in enumerate(switches)}
    tables = Tables(rows, _entries(switches, max(lids.values(), default=0) + 1), lids)
    for switch in switches:
        if any(port.lanes[0] or port.lanes_by_input for port in switch.ports.values()):
            tables.sl_to_vl[switch.node.guid] = _lanes(switch)
    return Snapshot(fabric, tables, frozenset(inactive))


def inactive_ports(network: Network) -> frozenset[End]:
    """Those whose link is up, and which are not Active."""
    ports = (port for wire in network.wires() if wire.up for port in (wire.a, wire.b))
    return frozenset(port.end for port in ports if port.info[STATE_AT] & 0xF != _ACTIVE)


def working_fabric(network: Network) -> Fabric:
    """Without the cables whose links are down. It may be the network's own, so do not change it."""
    down = [wire for wire in network.wires() if not wire.up] if network.changes else []
    fabric = network.fabric.copy() if down else network.fabric
    for wire in down:
        fabric.disconnect(wire.a.end)
    return fabric


def _entries(switches: list[Switch], width: int) -> ByteArray:
    entries = np.full((len(switches), width), NO_ROUTE, np.uint8)
    for row, switch in zip(entries, switches, strict=True):
        count = min(width, len(switch.lft), switch.switch_info.linear_top + 1)
        row[:count] = np.frombuffer(switch.lft, np.uint8, count)
    return entries


def _widened(service_levels: ServiceLevels, width: int) -> ServiceLevels:
    levels = service_levels.levels[:, :width]
    return ServiceLevels(service_levels.rows, np.pad(levels, ((0, 0), (0, width - levels.shape[1]))))


def _lanes(switch: Switch) -> ByteArray:
    ports = [switch.ports[number] for number in range(len(switch.ports))]
    by_output = np.frombuffer(b"".join(port.lanes for port in ports), np.uint8).reshape(-1, 16)
    lanes = np.broadcast_to(by_output, (len(ports), len(ports), 16))
    if any(port.lanes_by_input for port in ports):
        lanes = lanes.copy()
        for port in ports:
            for input_port, mapping in (port.lanes_by_input or {}).items():
                lanes[input_port, port.number] = np.frombuffer(mapping, np.uint8)
    return lanes
