"""The subnet management agent in every node: an SMP goes in, and its response comes out.

A bad request gets a status:

- an unknown base or class version: 0x04.
- an unknown method: 0x08.
- an attribute that the node lacks, or that cannot be set: 0x0C.
- a port, block, LID or state change that is not valid: 0x1C.
- the wrong M_Key: no answer.

A port goes from Init to Armed, and from Armed to Active; any other step up is refused, as is the step to the state that
it is in. Down makes the link train again. At power-on every SL maps to lane 0, and the LFT is empty. Ports have 8 data
lanes, or 15 with `--max-lanes` above 8.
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
"""Takes the port that the SMP came in by, its attribute modifier and its data. Returns 64 bytes, or refuses."""

_NO_ROUTES = bytes([NO_ROUTE]) * LFT_BLOCK_ENTRIES
_LAST_BLOCK = MAX_UNICAST_LID // LFT_BLOCK_ENTRIES
_REVISION = 0xA0
_EXTERNAL = port_state.Role.EXTERNAL  # looking a member up is slow
_NO_KEY = bytes(8)
_BYTES = [bytes((value,)) for value in range(256)]


class RefusalError(Exception):
    """Raised by a handler to answer with an error status."""

    def __init__(self, status: int, data: bytes = b"") -> None:
        self.status, self.data = status, data


class Agent:
    """One object serves all nodes, since the state is in the devices."""

    def __init__(self, retrain: Callable[[DevicePort], None]) -> None:
        self._retrain = retrain
        self.on_block_write: Callable[[Switch, int, bytes], None] | None = None
        self.before_group_set: Callable[[Switch, bool], None] | None = None
        """It is also told whether the Set is of a block that `on_block_write` does not hear of."""
        """Takes the switch, the block and the former entries of each LFT write."""
        self.before_port_set: Callable[[DevicePort], None] | None = None
        self.on_host_port_set: Callable[[DevicePort, bool], None] | None = None
        """Takes a port whose PortInfo or P_Keys were written, and whether its manager may have forgotten its joins."""
        self.getters: dict[int, Handler] = {
            mad.NODE_DESCRIPTION: _get_description,
            mad.NODE_INFO: _get_node_info,
            mad.SWITCH_INFO: _get_switch_info,
            mad.PORT_INFO: _get_port_info,
            mad.SL_TO_VL_TABLE: _get_lanes,
            mad.LINEAR_FORWARDING_TABLE: _get_block,
            mad.VENDOR_PORT_INFO: _get_vendor_port_info,
        }
        self.setters: dict[int, Handler] = {
            mad.SWITCH_INFO: _set_switch_info,
            mad.PORT_INFO: self._set_port_info,
            mad.SL_TO_VL_TABLE: _set_lanes,
            mad.LINEAR_FORWARDING_TABLE: self._set_block,
            mad.VENDOR_PORT_INFO: _set_vendor_port_info,
        }
        self._by_first_word = {
            word: (self.getters if method == mad.GET else self.setters, start)
            for word, (method, start) in mad.REPLY_STARTS.items()
        }
        self._keys_in_use = False
        self.arbitration_in_use = False
        """Whether any port's arbitration tables were ever written."""

    def answer(self, entry: DevicePort, request: bytes, return_path: bytes) -> bytes | None:
        """The reply ends in `return_path`, whatever the request holds there. None means that the M_Key was wrong."""
        first_word, hops_and_tid, attribute, modifier, key_and_lids, data, path = read_request(request)
        if self._keys_in_use and not _key_fits(entry.end_port, request):
            return None
        try:
            try:
                handlers, start = self._by_first_word[first_word]
                handler = handlers[attribute]
            except KeyError:
                raise RefusalError(_status_for_unknown(request)) from None
            data = handler(entry, modifier, data)
        except RefusalError as refusal:
            return mad.smp_response(mad.with_return_path(request, return_path), refusal.status, refusal.data)
        if self._keys_in_use and attribute == mad.PORT_INFO:
            data = _with_key_hidden(data, request)
        return pack_reply(start, hops_and_tid, attribute, modifier, key_and_lids, data, path, return_path)

    def _set_port_info(self, entry: DevicePort, modifier: int, data: bytes) -> bytes:
        port = entry.device.ports.get(modifier) or addressed_port(entry, modifier)
        if self.before_port_set is not None:
            self.before_port_set(port)
        if port.role is _EXTERNAL and (usual := _after_usual_set(port.info, data, entry.number)):
            port.info, reply = usual
            return reply
        result = port_state.after_set(port.info, data, port.role)
        if result is None:
            raise RefusalError(mad.STATUS_BAD_VALUE, _get_port_info(entry, modifier, data))
        before, (port.info, retrain) = port.info, result
        if self.on_host_port_set is not None and not entry.device.is_switch:
            self.on_host_port_set(port, _calls_for_joins(before, port.info, data))
        if retrain:
            self._retrain(port)
        if not port.info.startswith(_NO_KEY):
            self._keys_in_use = True
        return _as_read(port.info, entry.number)

    def _set_block(self, entry: DevicePort, block: int, data: bytes) -> bytes:
        device = entry.device
        if not isinstance(device, Switch):
            raise RefusalError(mad.STATUS_BAD_ATTRIBUTE)
        if block > _LAST_BLOCK:
            raise RefusalError(mad.STATUS_BAD_VALUE)
        self.write_lft(device, block * LFT_BLOCK_ENTRIES, data)
        return data

    def write_lft(self, switch: Switch, first_lid: int, ports: bytes) -> None:
        """All of the LIDs must lie in one block."""
        lft, block = switch.lft, first_lid // LFT_BLOCK_ENTRIES
        if self.on_block_write is not None:
            self.on_block_write(switch, block, _get_block(switch.ports[0], block, ports))
        if first_lid >= len(lft):
            lft += _NO_ROUTES * (block + 1 - len(lft) // LFT_BLOCK_ENTRIES)
        lft[first_lid : first_lid + len(ports)] = ports


def addressed_port(entry: DevicePort, modifier: int) -> DevicePort:
    """The port that a modifier names. In a host, 0 means the port that the SMP came in by."""
    number = modifier & 0x3FFFFFFF  # the top bits say what the manager supports
    port = entry.device.ports.get(number)
    if port is None and number:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    return port or entry


def switch_behind(entry: DevicePort) -> Switch:
    if not isinstance(entry.device, Switch):
        raise RefusalError(mad.STATUS_BAD_ATTRIBUTE)
    return entry.device


def _calls_for_joins(before: bytes, after: bytes, request: bytes) -> bool:
    is_readdressed = before[port_info.ADDRESSES] != after[port_info.ADDRESSES]
    has_new_state = port_info.state_of(before) != port_info.state_of(after)
    return is_readdressed or has_new_state or bool(port_info.CLIENT_REREGISTER.read(request))


def _status_for_unknown(request: bytes) -> int:
    header = mad.read_header(request)
    if (header.base_version, header.class_version) != (1, 1):
        return mad.STATUS_BAD_VERSION
    return mad.STATUS_BAD_ATTRIBUTE if header.method in (mad.GET, mad.SET) else mad.STATUS_BAD_METHOD


def _key_fits(port: DevicePort, request: bytes) -> bool:
    if port.info[port_info.KEY_BYTES] in (_NO_KEY, request[mad.M_KEY]):
        return True
    if request[mad.METHOD_AT] == mad.GET and port_info.M_KEY_PROTECTION.read(port.info) < 2:
        return True
    violations = min(port_info.M_KEY_VIOLATIONS.read(port.info) + 1, 0xFFFF)
    port.info = port_info.with_fields(port.info, {port_info.M_KEY_VIOLATIONS: violations})
    return False


def _with_key_hidden(info: bytes, request: bytes) -> bytes:
    """At protection level 1, a Get without the key is answered, but reads the key as 0."""
    lacks_key = request[mad.METHOD_AT] == mad.GET and request[mad.M_KEY] != info[port_info.KEY_BYTES]
    hidden = lacks_key and port_info.M_KEY_PROTECTION.read(info) == 1
    return port_info.with_fields(info, {port_info.M_KEY: 0}) if hidden else info


def _get_description(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return attributes.pack_description(entry.device.node.name)


def _get_node_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    node, identity, number = entry.device.node, entry.device.identity, entry.number
    return attributes.pack_node_info(
        1, 1, node.kind, node.port_count, node.system_guid, identity.guid, identity.address(number).guid,
        MAX_PARTITIONS_OF_A_PORT, node.device_id & 0xFFFF, _REVISION, number, (node.vendor_id & 0xFFFFFF).to_bytes(3),
    )  # fmt: skip


def _get_switch_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    return switch_behind(entry).switch_info.pack()


def _set_switch_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    held, wanted = switch_behind(entry).switch_info, SwitchInfo.unpack(data)
    if wanted.linear_top >= held.linear_capacity:
        raise RefusalError(mad.STATUS_BAD_VALUE, held.pack())
    held.linear_top, held.multicast_top, held.life_time = wanted.linear_top, wanted.multicast_top, wanted.life_time
    held.default_port = wanted.default_port
    held.default_multicast_primary_port = wanted.default_multicast_primary_port
    held.default_multicast_other_port = wanted.default_multicast_other_port
    held.port_state_change &= not wanted.port_state_change
    return held.pack()


def _get_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port = entry.device.ports.get(modifier) or addressed_port(entry, modifier)
    return (_as_often_read if port.role is _EXTERNAL else _as_read)(port.info, entry.number)


def _as_read(info: bytes, entry_number: int) -> bytes:
    return _BYTES[entry_number].join(port_info.split_at_local_port(info))


# Most SMPs about ports are about the external ports of switches, which have no address and so are mostly alike.
_as_often_read = functools.lru_cache(maxsize=4096)(_as_read)


@functools.lru_cache(maxsize=4096)
def _after_usual_set(info: bytes, request: bytes, entry_number: int) -> tuple[bytes, bytes] | None:
    """An external port's new PortInfo and the reply's data, if the Set is valid and leaves the link alone."""
    result = port_state.after_set(info, request, _EXTERNAL)
    return None if result is None or result[1] else (result[0], _as_read(result[0], entry_number))


def best_speed(wire: Wire) -> Speed:
    """The cable's. PortInfo has no code for FDR10, so only the vendor's attribute can turn that off."""
    speed = wire.a.device.node.links[wire.a.number].speed
    return Speed.QDR if speed is Speed.FDR10 and not (_fdr10_enabled(wire.a) and _fdr10_enabled(wire.b)) else speed


def _fdr10_enabled(port: DevicePort) -> int:
    wanted = port.device.stored_blocks.get((mad.VENDOR_PORT_INFO, port.number, 0))
    return 1 if wanted is None else port_info.VENDOR_FDR10_ENABLED.read(wanted)


def _get_vendor_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    port = addressed_port(entry, modifier)
    link, wire = port.device.node.links.get(port.number), port.wire
    if link is None or wire is None or link.speed is not Speed.FDR10:
        return bytes(64)
    fields = {port_info.VENDOR_FDR10_SUPPORTED: 1, port_info.VENDOR_FDR10_ENABLED: _fdr10_enabled(port)}
    active = wire.up and wire.speed is Speed.FDR10
    return port_info.with_fields(bytes(64), fields | {port_info.VENDOR_FDR10_ACTIVE: active})


def _set_vendor_port_info(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    """Like the enabled speeds of PortInfo, it takes effect when the link next trains."""
    port = addressed_port(entry, modifier)
    if port_info.VENDOR_CHANGE_SPEEDS.read(data):
        port.device.stored_blocks[mad.VENDOR_PORT_INFO, port.number, 0] = data
    return _get_vendor_port_info(entry, modifier, data)


def _get_block(entry: DevicePort, block: int, data: bytes) -> bytes:
    lft, start = switch_behind(entry).lft, block * LFT_BLOCK_ENTRIES
    if block > _LAST_BLOCK:
        raise RefusalError(mad.STATUS_BAD_VALUE)
    return bytes(lft[start : start + LFT_BLOCK_ENTRIES]) or _NO_ROUTES


def _lane_ports(entry: DevicePort, modifier: int) -> tuple[int, DevicePort]:
    if not entry.device.is_switch:
        return 0, entry
    return addressed_port(entry, modifier >> 8 & 0xFF).number, addressed_port(entry, modifier & 0xFF)


def _get_lanes(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    input_port, output = _lane_ports(entry, modifier)
    return attributes.pack_lanes(output.lanes_from(input_port))


def _set_lanes(entry: DevicePort, modifier: int, data: bytes) -> bytes:
    input_port, output = _lane_ports(entry, modifier)
    lanes, in_switch = attributes.unpack_lanes(data), entry.device.is_switch
    all_inputs = not in_switch or modifier & attributes.ALL_INPUT_PORTS
    for port in entry.device.ports.values() if in_switch and modifier & attributes.ALL_OUTPUT_PORTS else (output,):
        if all_inputs:
            port.lanes, port.lanes_by_input = lanes, None
        elif port.lanes_by_input is None:
            port.lanes_by_input = {input_port: lanes}
        else:
            port.lanes_by_input[input_port] = lanes
    return attributes.pack_lanes(lanes)
