"""The ports to which a switch copies a multicast packet."""

from emu.fabric.groups import PortsByLid
from emu.network.hardware import Device, DevicePort
from emu.network.stored_tables import multicast_blocks, multicast_blocks_for
from emu.wire.multicast import ports_for, unpack_masks


def outputs(switch: Device, entry: DevicePort, lid: int) -> list[DevicePort]:
    numbers = (port for first, block in multicast_blocks_for(switch, lid) for port in ports_for(block, first, lid))
    return [switch.ports[port] for port in numbers if port in switch.ports and port not in (0, entry.number)]


def multicast_table(switch: Device) -> PortsByLid:
    """Without the bits for ports that the switch does not have."""
    table: PortsByLid = {}
    for place, block in multicast_blocks(switch).items():
        for lid, ports in unpack_masks(block, *place):
            if real := switch.ports.keys() & ports:
                table[lid] = table.get(lid, frozenset()) | real
    return table
