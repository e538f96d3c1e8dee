"""The agent's handlers for every table but the LFT: SL-to-VL, VL arbitration, P_Key, multicast, GUID and port groups.

Most subnets leave most of these as they are at power-on, so a device holds only what was written. All of the tables
affect data packets except GUIDInfo, which is only there to be read back.
"""

from functools import partial

from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_PARTITIONS_OF_A_PORT, MAX_UNICAST_LID, NO_ROUTE
from emu.network.devices.agent import Agent, RefusalError, addressed_port, get_lft_block, switch_behind
from emu.network.devices.hardware import Arbitration, Device, DevicePort
from emu.wire import adaptive, attributes, mad, port_info
from emu.wire.adaptive import FREE, LIDS_PER_BLOCK, STATIC, ARInfo

_EMPTY = bytes(64)
_PKEYS_AT_POWER_ON = b"\xff\xff".ljust(2 * MAX_PARTITIONS_OF_A_PORT, b"\0")
_LOW_PRIORITY_BLOCK = 1
_HIGH_PRIORITY_BLOCK = 3
_GUIDS_PER_BLOCK = 8
_MLIDS_PER_BLOCK = 32
_PORTS_PER_MASK = 16

_AR_STATES = slice(0, None, adaptive.ENTRY.itemsize)
_AR_STATIC_PORTS = slice(1, None, adaptive.ENTRY.itemsize)
_ALL_STATIC = bytes([STATIC, 0, 0, 0]) * LIDS_PER_BLOCK


def add_table_handlers(agent: Agent) -> None:
    for attribute, getter, setter in (
        (mad.SL_TO_VL_TABLE, _get_sl_to_vl, partial(_set_sl_to_vl, agent)),
        (mad.VL_ARBITRATION_TABLE, _get_arbitration, partial(_set_arbitration, agent)),
        (mad.PKEY_TABLE, _get_pkeys, partial(_set_pkeys, agent)),
        (mad.MULTICAST_FORWARDING_TABLE, _get_mft_block, _set_mft_block),
        (mad.GUID_INFO, _get_guids, _set_guids),
        (mad.AR_INFO, _get_ar_info, partial(_set_ar_info, agent)),
        (mad.AR_GROUP_TABLE, _get_port_groups, partial(_set_port_groups, agent)),
        (mad.AR_FORWARDING_TABLE, _get_ar_lft_block, partial(_set_ar_lft_block, agent)),
    ):
        agent.getters[attribute] = getter
        agent.setters[attribute] = setter


def _require(is_valid: bool) -> None:
    if not is_valid:
        raise RefusalError(mad.STATUS_BAD_VALUE)


def _table_port(entry: DevicePort, number: int) -> DevicePort:
    """Return the port whose table is meant. A host ignores the number, and answers for the port that is asked."""
    return addressed_port(entry, number) if entry.device.is_switch else entry


# SL-to-VL. A switch has a table for each pair of ports, and a Set can name all inputs or all outputs.


def _get_sl_to_vl(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    input_port = _table_port(entry, modifier >> 8 & 0xFF)
    return attributes.pack_sl_to_vl(_table_port(entry, modifier & 0xFF).lanes_from(input_port.number))


def _set_sl_to_vl(agent: Agent, entry: DevicePort, modifier: int, data: bytes) -> bytes:
    input_port = _table_port(entry, modifier >> 8 & 0xFF)
    output = _table_port(entry, modifier & 0xFF)
    to_all_outputs = entry.device.is_switch and modifier & attributes.ALL_OUTPUT_PORTS
    from_all_inputs = not entry.device.is_switch or modifier & attributes.ALL_INPUT_PORTS
    lanes = attributes.unpack_sl_to_vl(data)
    for port in entry.device.ports.values() if to_all_outputs else [output]:
        if from_all_inputs:
            port.lanes = lanes
            port.lanes_by_input = None
        else:
            port.lanes_by_input = port.lanes_by_input or {}
            port.lanes_by_input[input_port.number] = lanes
    agent.sl_to_vl_writes += 1
    return data[:8] + _EMPTY[8:]


# VL arbitration. A port has one block of each priority, and drops the entries beyond its capacity.


def _locate_arbitration(entry: DevicePort, modifier: int) -> tuple[DevicePort, Arbitration, bool]:
    """Return the port, its tables, and whether the modifier names the high-priority table."""
    block = modifier >> 16
    _require(block in (_LOW_PRIORITY_BLOCK, _HIGH_PRIORITY_BLOCK))
    port = _table_port(entry, modifier & 0xFF)
    vls = range(port_info.VL_ARBITRATION_LOW_CAPACITY.read(port.info))
    tables = port.arbitration or Arbitration(low=tuple((vl, 1) for vl in vls), high=())
    return port, tables, block == _HIGH_PRIORITY_BLOCK


def _get_arbitration(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    _, tables, is_high = _locate_arbitration(entry, modifier)
    return b"".join(map(bytes, tables.high if is_high else tables.low)).ljust(64, b"\0")


def _set_arbitration(agent: Agent, entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port, tables, is_high = _locate_arbitration(entry, modifier)
    capacity = port_info.VL_ARBITRATION_LOW_CAPACITY.read(port.info)
    entries = tuple((data[2 * place] & 0xF, data[2 * place + 1]) for place in range(capacity))
    port.arbitration = tables._replace(high=entries) if is_high else tables._replace(low=entries)
    agent.arbitration_in_use = True
    return _get_arbitration(entry, modifier, data)


# P_Keys. All blocks of a port are stored as one table, since each data packet is checked against all of it.


def pkey_table(port: DevicePort) -> bytes:
    return port.device.stored_blocks.get((mad.PKEY_TABLE, port.number, 0), _PKEYS_AT_POWER_ON)


def _locate_pkeys(entry: DevicePort, modifier: int) -> tuple[DevicePort, int]:
    """Return the port, and the offset of the block in its table."""
    start = 64 * (modifier & 0xFFFF)
    _require(start < len(_PKEYS_AT_POWER_ON))
    return _table_port(entry, modifier >> 16), start


def _get_pkeys(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port, start = _locate_pkeys(entry, modifier)
    return pkey_table(port)[start : start + 64]


def _set_pkeys(agent: Agent, entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port, start = _locate_pkeys(entry, modifier)
    table = pkey_table(port)
    entry.device.stored_blocks[mad.PKEY_TABLE, port.number, 0] = table[:start] + data + table[start + 64 :]
    if agent.on_host_port_set is not None and not entry.device.is_switch:
        agent.on_host_port_set(entry, False)
    return data


# The multicast forwarding table. A block is stored under the first of the ports that its masks cover.


def multicast_blocks(switch: Device) -> dict[tuple[int, int], bytes]:
    """Return the blocks that were written, by their first port and their number."""
    stored = sorted(switch.stored_blocks.items())
    return {(port, block): data for (table, port, block), data in stored if table == mad.MULTICAST_FORWARDING_TABLE}


def _locate_mft_block(entry: DevicePort, modifier: int) -> tuple[int, int, int]:
    switch = switch_behind(entry)
    first_port = (modifier >> 28) * _PORTS_PER_MASK
    block = modifier & 0x1FF
    _require(first_port <= switch.node.port_count and block * _MLIDS_PER_BLOCK < switch.switch_info.multicast_capacity)
    return mad.MULTICAST_FORWARDING_TABLE, first_port, block


def _get_mft_block(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return entry.device.stored_blocks.get(_locate_mft_block(entry, modifier), _EMPTY)


def _set_mft_block(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    entry.device.stored_blocks[_locate_mft_block(entry, modifier)] = data
    return data


# GUIDInfo. The first GUID is the port's own, whatever was written there.


def _locate_guids(entry: DevicePort, block: int) -> tuple[int, int, int]:
    _require(block * _GUIDS_PER_BLOCK < port_info.GUID_CAPACITY.read(entry.end_port.info))
    return mad.GUID_INFO, entry.end_port.number, block


def _get_guids(entry: DevicePort, block: int, data: bytes) -> bytes:
    guids = entry.device.stored_blocks.get(_locate_guids(entry, block), _EMPTY)
    return guids if block else entry.guid.to_bytes(8) + guids[8:]


def _set_guids(entry: DevicePort, block: int, data: bytes) -> bytes:
    entry.device.stored_blocks[_locate_guids(entry, block)] = data
    return _get_guids(entry, block, data)


# Adaptive routing.


def _get_ar_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return switch_behind(entry).ar_info.pack()


def _set_ar_info(agent: Agent, entry: DevicePort, modifier: int, data: bytes) -> bytes:
    switch = switch_behind(entry)
    if agent.before_group_set is not None:
        agent.before_group_set(switch, False)
    wanted = ARInfo.unpack(data)
    switch.ar_info.enabled = wanted.enabled
    switch.ar_info.sl_mask = wanted.sl_mask
    return switch.ar_info.pack()


def _groups_in(block: int) -> range:
    first = block * adaptive.GROUPS_PER_BLOCK
    _require(first < adaptive.GROUP_CAPACITY)
    return range(first, first + adaptive.GROUPS_PER_BLOCK)


def _get_port_groups(entry: DevicePort, block: int, data: bytes) -> bytes:
    groups = switch_behind(entry).groups
    return adaptive.pack_groups([port.number for port in groups.get(number, ())] for number in _groups_in(block))


def _set_port_groups(agent: Agent, entry: DevicePort, block: int, data: bytes) -> bytes:
    """Port 0, and ports that the switch does not have, are left out of the groups."""
    switch = switch_behind(entry)
    numbers = _groups_in(block)
    if agent.before_group_set is not None:
        agent.before_group_set(switch, True)
    for number, ports in zip(numbers, adaptive.unpack_groups(data), strict=True):
        switch.groups[number] = tuple(switch.ports[port] for port in ports if 0 < port <= switch.node.port_count)
    return _get_port_groups(entry, block, data)


def _get_ar_lft_block(entry: DevicePort, block: int, data: bytes) -> bytes:
    switch = switch_behind(entry)
    first_lid = block * LIDS_PER_BLOCK
    _require(first_lid <= MAX_UNICAST_LID)
    entries = switch.ar_lft[64 * block : 64 * block + 64] or bytearray(_ALL_STATIC)
    entries[_AR_STATIC_PORTS] = switch.lft[first_lid : first_lid + LIDS_PER_BLOCK] or [NO_ROUTE] * LIDS_PER_BLOCK
    return bytes(entries)


def _set_ar_lft_block(agent: Agent, entry: DevicePort, block: int, data: bytes) -> bytes:
    """An entry's static port is the LID's port in the LFT, so this also writes 16 entries of an LFT block."""
    switch = switch_behind(entry)
    first_lid = block * LIDS_PER_BLOCK
    _require(first_lid <= MAX_UNICAST_LID and not data[_AR_STATES].strip(bytes([FREE, STATIC])))
    static_ports = data[_AR_STATIC_PORTS]
    leaves_lft_alone = switch.lft.startswith(static_ports, first_lid)
    if agent.before_group_set is not None:
        agent.before_group_set(switch, leaves_lft_alone)
    if not leaves_lft_alone:
        lft_block, at = divmod(first_lid, LFT_BLOCK_ENTRIES)
        held = get_lft_block(entry, lft_block, data)
        agent.set_lft_block(entry, lft_block, held[:at] + static_ports + held[at + LIDS_PER_BLOCK :])
    switch.ar_lft += _ALL_STATIC * (block - len(switch.ar_lft) // 64)  # for any blocks that were skipped
    switch.ar_lft[64 * block : 64 * block + 64] = data
    return data
