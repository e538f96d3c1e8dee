"""A switch's state for adaptive routing, and the SMPs that read and write it."""

import functools

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.network.devices.agent import Agent, RefusalError, switch_behind
from emu.network.devices.hardware import DevicePort
from emu.wire import adaptive, mad
from emu.wire.adaptive import ENTRY, FREE, GROUPS_PER_BLOCK, LIDS_PER_BLOCK, STATIC, ARInfo

_ALL_STATIC = bytes([STATIC, 0, 0, 0]) * LIDS_PER_BLOCK
_NO_ROUTES = bytes([NO_ROUTE]) * LIDS_PER_BLOCK
_KNOWN_STATES = bytes([FREE, STATIC])
_STATES, _STATIC_PORTS = slice(0, None, ENTRY.itemsize), slice(1, None, ENTRY.itemsize)


def add_port_groups(agent: Agent) -> None:
    agent.getters |= {mad.AR_INFO: _get_info, mad.AR_GROUP_TABLE: _get_groups, mad.AR_FORWARDING_TABLE: _get_entries}
    setters = {mad.AR_INFO: _set_info, mad.AR_GROUP_TABLE: _set_groups, mad.AR_FORWARDING_TABLE: _set_entries}
    agent.setters |= {attribute: functools.partial(setter, agent) for attribute, setter in setters.items()}


def _get_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return switch_behind(entry).ar_info.pack()


def _set_info(agent: Agent, entry: DevicePort, modifier: int, data: bytes) -> bytes:
    held, wanted = switch_behind(entry).ar_info, ARInfo.unpack(data)
    if agent.before_group_set is not None:
        agent.before_group_set(switch_behind(entry), False)
    held.enabled = wanted.enabled
    held.sl_mask = wanted.sl_mask
    return held.pack()


def _get_groups(entry: DevicePort, block: int, data: bytes) -> bytes:
    groups = switch_behind(entry).groups
    return adaptive.pack_groups([port.number for port in groups.get(number, ())] for number in _groups_in(block))


def _set_groups(agent: Agent, entry: DevicePort, block: int, data: bytes) -> bytes:
    """Port 0, and ports that the switch does not have, are left out."""
    switch = switch_behind(entry)
    numbers = _groups_in(block)
    if agent.before_group_set is not None:
        agent.before_group_set(switch, True)
    for number, ports in zip(numbers, adaptive.unpack_groups(data), strict=True):
        switch.groups[number] = tuple(switch.ports[port] for port in ports if 0 < port <= switch.node.port_count)
    return _get_groups(entry, block, data)


def _groups_in(block: int) -> range:
    if block * GROUPS_PER_BLOCK >= adaptive.GROUP_CAPACITY:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    return range(block * GROUPS_PER_BLOCK, (block + 1) * GROUPS_PER_BLOCK)


def _get_entries(entry: DevicePort, block: int, data: bytes) -> bytes:
    switch, first_lid = switch_behind(entry), block * LIDS_PER_BLOCK
    if first_lid > MAX_UNICAST_LID:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    entries = switch.ar_lft[64 * block : 64 * block + 64] or bytearray(_ALL_STATIC)
    entries[_STATIC_PORTS] = switch.lft[first_lid : first_lid + LIDS_PER_BLOCK] or _NO_ROUTES
    return bytes(entries)


def _set_entries(agent: Agent, entry: DevicePort, block: int, data: bytes) -> bytes:
    """An entry's static port is the LFT's, so this writes that too."""
    switch, first_lid = switch_behind(entry), block * LIDS_PER_BLOCK
    if first_lid > MAX_UNICAST_LID or data[_STATES].strip(_KNOWN_STATES):
        raise RefusalError(mad.STATUS_BAD_VALUE)
    keeps_ports = switch.lft.startswith(ports := data[_STATIC_PORTS], first_lid)
    if agent.before_group_set is not None:
        agent.before_group_set(switch, keeps_ports)
    if not keeps_ports:
        agent.write_lft(switch, first_lid, ports)
    table, start = switch.ar_lft, 64 * block
    if start > len(table):
        table += _ALL_STATIC * (block - len(table) // 64)
    table[start : start + 64] = data
    return data
