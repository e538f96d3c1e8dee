"""What the P_Key tables let through, and which ports the multicast tables copy a packet to."""

from emu.base.limits import FULL_MEMBER, PARTITION_BITS
from emu.fabric.groups import PortsByLid
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.tables import multicast_blocks, pkey_table
from emu.wire import multicast, port_info
from emu.wire.attributes import unpack_pkeys
from emu.wire.mad import MULTICAST_FORWARDING_TABLE


def held_pkeys(port: DevicePort) -> frozenset[int]:
    return unpack_pkeys(pkey_table(port))


def own_pkey(port: DevicePort, pkey: int) -> int | None:
    """Return the P_Key that a host sends with in `pkey`'s partition, or None if the host is not a member.

    If the host's table has both the full and the limited member's key, the full member's is used.
    """
    held = held_pkeys(port)
    return next((form for form in (pkey | FULL_MEMBER, pkey & PARTITION_BITS) if form in held), None)


def may_enter(port: DevicePort, pkey: int) -> bool:
    """Tell whether a switch port's inbound partition enforcement lets a packet in.

    The port's table must hold the packet's P_Key, or the full member's key of the same partition. So a host that is
    listed as a limited member cannot send as a full member.
    """
    held = held_pkeys(port)
    return pkey in held or pkey | FULL_MEMBER in held or not port_info.FILTERS_INBOUND.read(port.info)


def may_leave(port: DevicePort, pkey: int) -> bool:
    """Tell whether a switch port's outbound partition enforcement lets a packet out."""
    return _matches(port, pkey) or not port_info.FILTERS_OUTBOUND.read(port.info)


def host_accepts(port: DevicePort, pkey: int) -> bool:
    """Check a packet's P_Key at its destination. A mismatch is counted in the port's P_KeyViolations."""
    if _matches(port, pkey):
        return True
    port.info = port_info.with_violation(port.info, port_info.P_KEY_VIOLATIONS)
    return False


def _matches(port: DevicePort, pkey: int) -> bool:
    """The port must hold a key of the packet's partition, and one of the two keys must be a full member's."""
    held = held_pkeys(port)
    return pkey | FULL_MEMBER in held or (pkey >= FULL_MEMBER and pkey & PARTITION_BITS in held)


def multicast_outputs(entry: DevicePort, mlid: int) -> list[DevicePort]:
    """Return the ports to which a switch copies a packet that came in by `entry`."""
    switch = entry.device
    numbers = []
    for first_port in multicast.first_ports(switch.node.port_count):
        if masks := switch.stored_blocks.get((MULTICAST_FORWARDING_TABLE, first_port, multicast.block_of(mlid))):
            numbers += multicast.ports_for(masks, first_port, mlid)
    return [switch.ports[number] for number in numbers if number in switch.ports and number not in (0, entry.number)]


def multicast_table(switch: Device) -> PortsByLid:
    """Return the output ports of each MLID, leaving out port numbers that the switch does not have."""
    table: PortsByLid = {}
    for (first_port, block), masks in multicast_blocks(switch).items():
        for mlid, ports in multicast.unpack_masks(masks, first_port, block):
            if real := switch.ports.keys() & ports:
                table[mlid] = table.get(mlid, frozenset()) | real
    return table
