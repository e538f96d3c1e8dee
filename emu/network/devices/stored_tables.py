"""The tables that most subnets leave as they are at power-on. A device holds only the blocks that were written.

Data packets heed the P_Key, multicast and VL arbitration tables. GUIDInfo is only there to be read back.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from emu.base.limits import FIRST_MULTICAST_LID, MAX_PARTITIONS_OF_A_PORT
from emu.network.devices.agent import Agent, RefusalError, addressed_port, switch_behind
from emu.network.devices.hardware import Arbitration, Device, DevicePort
from emu.wire import mad, port_info
from emu.wire.attributes import with_first_guid

_Locate: TypeAlias = Callable[[DevicePort, int], tuple[int, int, bytes]]
"""From the entry port and the modifier: the port and the block that are meant, and the block at power-on."""

_EMPTY = bytes(64)
_KEYS_AT_POWER_ON = b"\xff\xff".ljust(2 * MAX_PARTITIONS_OF_A_PORT, b"\0")
_LOW_PRIORITY_BLOCK, _HIGH_PRIORITY_BLOCK = 1, 3
_KEYS_PER_BLOCK = _GROUPS_PER_BLOCK = 32
_GUIDS_PER_BLOCK = 8
_PORTS_PER_MASK = 16


def add_stored_tables(agent: Agent) -> None:
    for table in (
        _KeyTable(agent),
        _ArbitrationTable(agent),
        _Table(mad.MULTICAST_FORWARDING_TABLE, _multicast_block),
        _GuidTable(mad.GUID_INFO, _guid_block),
    ):
        agent.getters[table.attribute], agent.setters[table.attribute] = table.get, table.set


def key_table(port: DevicePort) -> bytes:
    return port.device.stored_blocks.get((mad.PKEY_TABLE, port.number, 0), _KEYS_AT_POWER_ON)


def multicast_blocks(switch: Device) -> dict[tuple[int, int], bytes]:
    """Those that were written, by their first port and their number."""
    stored = sorted(switch.stored_blocks.items())
    return {(port, block): data for (table, port, block), data in stored if table == mad.MULTICAST_FORWARDING_TABLE}


def multicast_blocks_for(switch: Device, lid: int) -> Iterator[tuple[int, bytes]]:
    """Those that hold this LID, each with its first port."""
    block = (lid - FIRST_MULTICAST_LID) // _GROUPS_PER_BLOCK
    for port in range(0, switch.node.port_count + 1, _PORTS_PER_MASK):
        yield port, switch.stored_blocks.get((mad.MULTICAST_FORWARDING_TABLE, port, block), _EMPTY)


class _Table:
    def __init__(self, attribute: int, locate: _Locate) -> None:
        self.attribute, self._locate = attribute, locate

    def get(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, block, at_power_on = self._locate(entry, modifier)
        return entry.device.stored_blocks.get((self.attribute, port, block), at_power_on)

    def set(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, block, _ = self._locate(entry, modifier)
        entry.device.stored_blocks[self.attribute, port, block] = data
        return self.get(entry, modifier, data)


class _KeyTable:
    """All blocks of a port are stored as one, since each data packet looks at them all."""

    attribute = mad.PKEY_TABLE

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def get(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, span = _partition_block(entry, modifier)
        return key_table(port)[span]

    def set(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, span = _partition_block(entry, modifier)
        table = key_table(port)
        entry.device.stored_blocks[self.attribute, port.number, 0] = table[: span.start] + data + table[span.stop :]
        if self._agent.on_host_port_set is not None and not entry.device.is_switch:
            self._agent.on_host_port_set(entry, False)
        return data


class _ArbitrationTable:
    """A port has one block of each priority, and drops the entries beyond its capacity."""

    attribute = mad.VL_ARBITRATION_TABLE

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def get(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, is_high = _arbitration_block(entry, modifier)
        tables = _arbitration_of(port)
        return b"".join(map(bytes, tables.high if is_high else tables.low)).ljust(64, b"\0")

    def set(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port, is_high = _arbitration_block(entry, modifier)
        capacity = port_info.VL_ARBITRATION_LOW_CAPACITY.read(port.info)
        entries = tuple((data[2 * place] & 0xF, data[2 * place + 1]) for place in range(capacity))
        tables = _arbitration_of(port)
        port.arbitration = tables._replace(high=entries) if is_high else tables._replace(low=entries)
        self._agent.arbitration_in_use = True
        return self.get(entry, modifier, data)


def _arbitration_of(port: DevicePort) -> Arbitration:
    lanes = range(port_info.VL_ARBITRATION_LOW_CAPACITY.read(port.info))
    return port.arbitration or Arbitration(low=tuple((lane, 1) for lane in lanes), high=())


class _GuidTable(_Table):
    def get(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        """The first GUID is the port's own, whatever was written there."""
        block = super().get(entry, modifier, data)
        return block if modifier else with_first_guid(block, entry.guid)


def _partition_block(entry: DevicePort, modifier: int) -> tuple[DevicePort, slice]:
    """The port, and the block's bytes within its table."""
    first_key = (modifier & 0xFFFF) * _KEYS_PER_BLOCK
    _require(first_key < MAX_PARTITIONS_OF_A_PORT)
    port = entry.device.ports[_port_meant(entry, modifier >> 16)]
    return port, slice(2 * first_key, 2 * (first_key + _KEYS_PER_BLOCK))


def _arbitration_block(entry: DevicePort, modifier: int) -> tuple[DevicePort, bool]:
    """The port, and whether the block is of its high-priority table."""
    block = modifier >> 16
    _require(block in (_LOW_PRIORITY_BLOCK, _HIGH_PRIORITY_BLOCK))
    return entry.device.ports[_port_meant(entry, modifier & 0xFF)], block == _HIGH_PRIORITY_BLOCK


def _multicast_block(entry: DevicePort, modifier: int) -> tuple[int, int, bytes]:
    switch, first_port, block = switch_behind(entry), (modifier >> 28) * _PORTS_PER_MASK, modifier & 0x1FF
    _require(first_port <= switch.node.port_count and block * _GROUPS_PER_BLOCK < switch.switch_info.multicast_capacity)
    return first_port, block, _EMPTY


def _guid_block(entry: DevicePort, block: int) -> tuple[int, int, bytes]:
    _require(block * _GUIDS_PER_BLOCK < port_info.GUID_CAPACITY.read(entry.end_port.info))
    return entry.end_port.number, block, _EMPTY


def _port_meant(entry: DevicePort, number: int) -> int:
    return addressed_port(entry, number).number if entry.device.is_switch else entry.number


def _require(valid: bool) -> None:
    if not valid:
        raise RefusalError(mad.STATUS_BAD_VALUE)
