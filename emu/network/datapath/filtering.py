"""What P_Keys let through: at a host, and at a switch's port that has been told to filter."""

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER
from emu.network.hardware import DevicePort
from emu.network.stored_tables import key_table
from emu.wire import port_info
from emu.wire.partition_keys import FILTERS_INBOUND, FILTERS_OUTBOUND, unpack_keys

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
