"""What P_Keys let through: at a host, and at a switch's port that has been told to filter."""

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER
from emu.fabric.groups import PortsByLid
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.stored_tables import key_table, multicast_blocks, multicast_blocks_for
from emu.wire import port_info
from emu.wire.multicast import ports_for, unpack_masks
from emu.wire.records import FILTERS_INBOUND, FILTERS_OUTBOUND, unpack_keys

# JOINED filtering.py
_MOST_VIOLATIONS = 0xFFFF


def partition_keys(port: DevicePort) -> frozenset[int]:
    return unpack_keys(key_table(port))


def own_key(port: DevicePort, key: int) -> int | None:
    """A host can send only with a key of its table: this is its best one for that key's partition."""
    keys = partition_keys(port)
    return next((form for form in (key | FULL_MEMBER, key & DEFAULT_PARTITION) if form in keys), None)


def may_enter(port: DevicePort, key: int) -> bool:
    """A host behind this port cannot claim more than it was given."""
    keys = partition_keys(port)
    return key in keys or key | FULL_MEMBER in keys or not FILTERS_INBOUND.read(port.info)


def may_leave(port: DevicePort, key: int) -> bool:
    return _matches(port, key) or not FILTERS_OUTBOUND.read(port.info)


def host_accepts(port: DevicePort, key: int) -> bool:
    """A refusal is counted in the port's PortInfo."""
    if _matches(port, key):
        return True
    count = min(port_info.P_KEY_VIOLATIONS.read(port.info) + 1, _MOST_VIOLATIONS)
    port.info = port_info.with_fields(port.info, {port_info.P_KEY_VIOLATIONS: count})
    return False


def _matches(port: DevicePort, key: int) -> bool:
    """One of the two keys must be a full member's."""
    keys = partition_keys(port)
    return key | FULL_MEMBER in keys or (key >= FULL_MEMBER and key & DEFAULT_PARTITION in keys)


# JOINED replication.py
# JOINED The ports to which a switch copies a multicast packet.
def copy_ports(switch: Device, entry: DevicePort, lid: int) -> list[DevicePort]:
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
