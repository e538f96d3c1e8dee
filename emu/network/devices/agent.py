"""The subnet management agent (SMA) in every node: an SMP goes in, and its response comes out.

Each attribute has a handler for Get, and one for Set if it can be written. This module has the handlers for nodes,
ports and the LFT, and `tables.py` adds those for the other tables. A bad request gets a status:

- an unknown base or class version: 0x04.
- an unknown method: 0x08.
- an attribute that the node lacks, or that cannot be set: 0x0C.
- a port, block, LID or state change that is not valid: 0x1C.
- the wrong M_Key: no answer.

A port goes from Init to Armed, and from Armed to Active; any other step up is refused, as is a Set to Armed or Active
in that same state. A Set to Down makes the link train again. At power-on every SL maps to VL 0, and the LFT is empty.
Ports have 8 data VLs, or 15 with `--max-lanes` above 8.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

from emu.base.enums import Speed
from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_PARTITIONS_OF_A_PORT, MAX_UNICAST_LID, NO_ROUTE
from emu.network.devices import port_state
from emu.network.devices.hardware import DevicePort, Wire
from emu.network.devices.switch import Switch
from emu.wire import attributes, mad, port_info
from emu.wire.attributes import SwitchInfo
from emu.wire.mad import pack_reply, read_request

Handler: TypeAlias = Callable[[DevicePort, int, bytes], bytes]
"""Takes the port that the SMP came in by, its modifier and its data. Returns 64 bytes, or raises `RefusalError`."""

_NO_ROUTES = bytes([NO_ROUTE]) * LFT_BLOCK_ENTRIES
_LAST_BLOCK = MAX_UNICAST_LID // LFT_BLOCK_ENTRIES
_REVISION = 0xA0  # what NodeInfo reports for every node
_NO_M_KEY = bytes(8)
_EXTERNAL = port_state.Role.EXTERNAL  # looking a member up is slow


class RefusalError(Exception):
    """Raised by a handler to answer with an error status."""

    def __init__(self, status: int, data: bytes = b"") -> None:
        self.status = status
        self.data = data


class Agent:
    """One object serves all nodes, since the state is in the devices. `retrain` takes a port's link down and up."""

    def __init__(self, retrain: Callable[[DevicePort], None]) -> None:
        self.getters: dict[int, Handler] = {
            mad.NODE_DESCRIPTION: _get_description,
            mad.NODE_INFO: _get_node_info,
            mad.SWITCH_INFO: _get_switch_info,
            mad.PORT_INFO: _get_port_info,
            mad.LINEAR_FORWARDING_TABLE: get_lft_block,
            mad.VENDOR_PORT_INFO: _get_vendor_port_info,
        }
        self.setters: dict[int, Handler] = {
            mad.SWITCH_INFO: _set_switch_info,
            mad.PORT_INFO: self._set_port_info,
            mad.LINEAR_FORWARDING_TABLE: self.set_lft_block,
            mad.VENDOR_PORT_INFO: _set_vendor_port_info,
        }
        self.on_block_write: Callable[[Switch, int, bytes], None] | None = None
        """Called before each LFT write, with the switch, the block's number and the block's old entries."""
        self.before_group_set: Callable[[Switch, bool], None] | None = None
        """Called before each Set for adaptive routing. The flag is True if it writes a table block but not the LFT."""
        self.before_port_set: Callable[[DevicePort], None] | None = None
        self.on_host_port_set: Callable[[DevicePort, bool], None] | None = None
        """Called after a Set of a host's PortInfo or P_Keys. The flag asks the port to rejoin its multicast groups."""
        self.sl_to_vl_writes = 0
        """Counts the Sets of SL-to-VL tables. While the count is unchanged, a snapshot need not reread those tables."""
        self.arbitration_in_use = False
        """Whether any port's VL arbitration tables were ever written."""
        self._m_keys_in_use = False
        self._retrain = retrain
        self._by_first_word = {
            word | method: (handlers, reply_start)
            for word, reply_start in mad.REPLY_STARTS.items()
            for method, handlers in ((mad.GET, self.getters), (mad.SET, self.setters))
        }

    def answer(self, entry: DevicePort, request: bytes, return_path: bytes) -> bytes | None:
        """Carry out a request, and return a reply that holds `return_path`. Return None if the M_Key is wrong."""
        first_word, hops_and_tid, attribute, modifier, key_and_lids, data, path = read_request(request)
        if self._m_keys_in_use and not _check_m_key(entry.end_port, request):
            return None
        try:
            handlers, start = self._by_first_word[first_word]
            handler = handlers[attribute]
        except KeyError:
            return mad.smp_response(mad.with_return_path(request, return_path), _status_for_unknown(request), b"")
        try:
            data = handler(entry, modifier, data)
        except RefusalError as refusal:
            return mad.smp_response(mad.with_return_path(request, return_path), refusal.status, refusal.data)
        if self._m_keys_in_use and attribute == mad.PORT_INFO:
            data = _with_m_key_hidden(data, request)
        return pack_reply(start, hops_and_tid, attribute, modifier, key_and_lids, data, path, return_path)

    def set_lft_block(self, entry: DevicePort, block: int, data: bytes) -> bytes:
        switch = switch_behind(entry)
        if block > _LAST_BLOCK:
            raise RefusalError(mad.STATUS_BAD_VALUE)
        if self.on_block_write is not None:
            self.on_block_write(switch, block, get_lft_block(entry, block, data))
        lft = switch.lft
        start = block * LFT_BLOCK_ENTRIES
        if start == len(lft):  # a first sweep writes the blocks in order
            lft += data
        else:
            lft += _NO_ROUTES * (block - len(lft) // LFT_BLOCK_ENTRIES)
            lft[start : start + LFT_BLOCK_ENTRIES] = data
        return data

    def _set_port_info(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port = entry.device.ports.get(modifier) or addressed_port(entry, modifier)
        if self.before_port_set is not None:
            self.before_port_set(port)
        if port.role is _EXTERNAL and (usual := _after_usual_set(port.info, data, entry.number)):
            port.info, reply = usual
            return reply
        before = port.info
        result = port_state.after_set(before, data, port.role)
        if result is None:
            raise RefusalError(mad.STATUS_BAD_VALUE, _as_read(before, entry.number))
        port.info, must_retrain = result
        if self.on_host_port_set is not None and not entry.device.is_switch:
            self.on_host_port_set(port, _should_join_again(before, port.info, data))
        if must_retrain:
            self._retrain(port)
        if not port.info.startswith(_NO_M_KEY):
            self._m_keys_in_use = True
        return _as_read(port.info, entry.number)


def addressed_port(entry: DevicePort, modifier: int) -> DevicePort:
    """Return the port that a modifier names. In a host, 0 means the port that the SMP came in by."""
    number = modifier & 0x3FFFFFFF  # the top bits say what the manager supports
    port = entry.device.ports.get(number)
    if port is None and number:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    return port or entry


def switch_behind(entry: DevicePort) -> Switch:
    """Return the port's switch. A host refuses the attribute."""
    device = entry.device
    if not isinstance(device, Switch):
        raise RefusalError(mad.STATUS_BAD_ATTRIBUTE)
    return device


def _status_for_unknown(request: bytes) -> int:
    header = mad.read_header(request)
    if (header.base_version, header.class_version) != (1, 1):
        return mad.STATUS_BAD_VERSION
    return mad.STATUS_BAD_ATTRIBUTE if header.method in (mad.GET, mad.SET) else mad.STATUS_BAD_METHOD


def _check_m_key(port: DevicePort, request: bytes) -> bool:
    """Tell whether the request may be answered. If not, count a violation."""
    if port.info[port_info.KEY_BYTES] in (_NO_M_KEY, request[mad.M_KEY]):
        return True
    if request[mad.METHOD_AT] == mad.GET and port_info.M_KEY_PROTECTION.read(port.info) < 2:
        return True
    port.info = port_info.with_violation(port.info, port_info.M_KEY_VIOLATIONS)
    return False


def _with_m_key_hidden(info: bytes, request: bytes) -> bytes:
    """At protection level 1, a Get without the M_Key is answered, but reads the M_Key as 0."""
    lacks_key = request[mad.METHOD_AT] == mad.GET and request[mad.M_KEY] != info[port_info.KEY_BYTES]
    is_hidden = lacks_key and port_info.M_KEY_PROTECTION.read(info) == 1
    return port_info.with_fields(info, {port_info.M_KEY: 0}) if is_hidden else info


# NodeDescription, NodeInfo, SwitchInfo and the LFT.


def _get_description(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return attributes.pack_description(entry.device.node.name)


def _get_node_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    node = entry.device.node
    return attributes.pack_node_info(
        1, 1, node.kind, node.port_count, node.system_guid, entry.device.identity.guid, entry.guid,
        MAX_PARTITIONS_OF_A_PORT, node.device_id & 0xFFFF, _REVISION, entry.number,
        (node.vendor_id & 0xFFFFFF).to_bytes(3),
    )  # fmt: skip


def _get_switch_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return switch_behind(entry).switch_info.pack()


def _set_switch_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    held = switch_behind(entry).switch_info
    wanted = SwitchInfo.unpack(data)
    if wanted.linear_top >= held.linear_capacity:
        raise RefusalError(mad.STATUS_BAD_VALUE, held.pack())
    held.linear_top = wanted.linear_top
    held.multicast_top = wanted.multicast_top
    held.life_time = wanted.life_time
    held.default_port = wanted.default_port
    held.default_multicast_primary_port = wanted.default_multicast_primary_port
    held.default_multicast_other_port = wanted.default_multicast_other_port
    held.port_state_change &= not wanted.port_state_change
    return held.pack()


def get_lft_block(entry: DevicePort, block: int, data: bytes) -> bytes:
    lft = switch_behind(entry).lft
    if block > _LAST_BLOCK:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    return bytes(lft[block * LFT_BLOCK_ENTRIES : (block + 1) * LFT_BLOCK_ENTRIES]) or _NO_ROUTES


# PortInfo. Most such SMPs are about the external ports of switches. Those have no address and so are mostly alike,
# which makes their answers worth caching.


def _get_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port = entry.device.ports.get(modifier) or addressed_port(entry, modifier)
    return (_as_read_cached if port.role is _EXTERNAL else _as_read)(port.info, entry.number)


def _as_read(info: bytes, entry_number: int) -> bytes:
    """Return PortInfo as an SMP reads it: with LocalPortNum set to the port that the SMP came in by."""
    return entry_number.to_bytes().join(port_info.split_at_local_port(info))


_as_read_cached = functools.lru_cache(maxsize=4096)(_as_read)


@functools.lru_cache(maxsize=4096)
def _after_usual_set(info: bytes, request: bytes, entry_number: int) -> tuple[bytes, bytes] | None:
    """Return an external port's new PortInfo and the reply's data, or None if the Set is invalid or retrains."""
    result = port_state.after_set(info, request, _EXTERNAL)
    if result is None:
        return None
    after, must_retrain = result
    return None if must_retrain else (after, _as_read(after, entry_number))


def _should_join_again(before: bytes, after: bytes, request: bytes) -> bool:
    """Tell whether a Set of a host's PortInfo suggests that the manager has forgotten its multicast groups."""
    is_readdressed = before[port_info.ADDRESSES] != after[port_info.ADDRESSES]
    has_new_state = port_info.state_of(before) != port_info.state_of(after)
    return is_readdressed or has_new_state or bool(port_info.CLIENT_REREGISTER.read(request))


# MlnxExtPortInfo. PortInfo has no code for FDR10, so only this attribute shows that speed or turns it off.


def best_speed(wire: Wire) -> Speed:
    """Return the cable's speed, or QDR if that is FDR10 and either end has turned FDR10 off."""
    speed = wire.a.device.node.links[wire.a.number].speed
    return Speed.QDR if speed is Speed.FDR10 and not (_fdr10_enabled(wire.a) and _fdr10_enabled(wire.b)) else speed


def _fdr10_enabled(port: DevicePort) -> int:
    written = port.device.stored_blocks.get((mad.VENDOR_PORT_INFO, port.number, 0))
    return 1 if written is None else port_info.VENDOR_FDR10_ENABLED.read(written)


def _get_vendor_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port = addressed_port(entry, modifier)
    link = port.device.node.links.get(port.number)
    if link is None or port.wire is None or link.speed is not Speed.FDR10:
        return bytes(64)
    fields = {
        port_info.VENDOR_FDR10_SUPPORTED: 1,
        port_info.VENDOR_FDR10_ENABLED: _fdr10_enabled(port),
        port_info.VENDOR_FDR10_ACTIVE: port.wire.up and port.wire.speed is Speed.FDR10,
    }
    return port_info.with_fields(bytes(64), fields)


def _set_vendor_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    """Like the enabled speeds of PortInfo, this takes effect when the link next trains."""
    port = addressed_port(entry, modifier)
    if port_info.VENDOR_CHANGE_SPEEDS.read(data):
        port.device.stored_blocks[mad.VENDOR_PORT_INFO, port.number, 0] = data
    return _get_vendor_port_info(entry, modifier, data)
