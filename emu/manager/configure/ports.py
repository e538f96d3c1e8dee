"""The Sets of PortInfo that give ports their LIDs, and take them from Init through Armed to Active.

Each Set is the port's last PortInfo with a few fields changed, and its reply replaces that PortInfo. So each function
here yields only what is still needed, and read-back can use them to tell whether a port has ignored a Set.
"""

import functools
from collections.abc import Iterable, Iterator

from emu.base.enums import PortState
from emu.base.limits import MAX_LMC
from emu.fabric.model import Fabric, Node
from emu.mad.client import Request
from emu.manager.discovery.exploration import Discovery, SeenNode
from emu.wire import port_info as field
from emu.wire.mad import PORT_INFO, SET
from emu.wire.port_info import ADDRESSES, CAPACITY_BYTES, LMC_AT, LOCAL_PORT_AT, STATE_AT, Field, with_fields

# OpenSM's defaults. Each stands for 4.096 us times two to this power.
_HEAD_OF_QUEUE_LIFE = 18
_HEAD_OF_QUEUE_LIFE_TO_HOST = 16
_SUBNET_TIMEOUT = 18

_ARMED = int(PortState.ARMED)  # looking up an enum's member is slow

# In a Set, 0 in these fields means that they stay as they are.
_NO_CHANGE = {
    field.LOCAL_PORT: 0,
    field.STATE: 0,
    field.PHYSICAL_STATE: 0,
    field.WIDTH_ENABLED: 0,
    field.SPEED_ENABLED: 0,
    field.EXTENDED_ENABLED: 0,
}


def lid_requests(view: Fabric, nodes: Iterable[Node], discovery: Discovery, subnet_prefix: int) -> Iterator[Request]:
    """Yield a Set for each end port of these nodes whose GID prefix, LID, LMC, SM LID or subnet timeout is wrong."""
    assert view.origin is not None
    sm_lid = view.nodes[view.origin.guid].address(view.origin.port).lid
    for node in nodes:
        seen = discovery.nodes[node.guid]
        for port in (0,) if seen.is_switch else sorted(node.links):
            _, lid, lmc = node.addresses[port]
            info = seen.port_infos[port]
            addresses = (subnet_prefix << 32 | lid << 16 | sm_lid).to_bytes(12)
            if (
                info[ADDRESSES] != addresses
                or info[LMC_AT] & MAX_LMC != lmc
                or field.SUBNET_TIMEOUT.read(info) != _SUBNET_TIMEOUT
            ):
                head = info[: ADDRESSES.start] + addresses + info[ADDRESSES.stop : LOCAL_PORT_AT + 1]
                data = head + _with_lmc(info[LOCAL_PORT_AT + 1 :], lmc)
                yield Request(seen.path_to(port), SET, PORT_INFO, port, data, seen.port_infos.__setitem__, port)


def arming_requests(nodes: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
    """Yield a Set for each cabled port that is in Init, or whose VLs, MTU or head-of-queue life do not suit its link.

    An Active port is mended in place. OpenSM does so at a switch, but takes a host's link down, which loses packets.
    """
    found = discovery.nodes
    for node in nodes:
        seen = found[node.guid]
        infos = seen.port_infos
        remember = infos.__setitem__
        for port in _end_ports(node):
            peer_guid, peer_port = seen.links[port] if port else (seen.guid, 0)
            info = infos[port]
            if tail := _arming(info[LOCAL_PORT_AT:], found[peer_guid].port_infos[peer_port][CAPACITY_BYTES], None):
                yield Request(seen.path_to(port), SET, PORT_INFO, port, info[:LOCAL_PORT_AT] + tail, remember, port)
        for port in sorted(node.links) if seen.is_switch else ():
            peer_guid, peer_port = seen.links[port]
            peer = found[peer_guid]
            if data := _arming(infos[port], peer.port_infos[peer_port][CAPACITY_BYTES], peer.is_switch):
                yield Request(seen.side_paths.get(port, seen.path), SET, PORT_INFO, port, data, remember, port)


def activating_requests(nodes: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
    """Yield a Set to Active for each cabled port that is Armed."""
    for node in nodes:
        seen = discovery.nodes[node.guid]
        infos = seen.port_infos
        remember = infos.__setitem__
        for port in _end_ports(node):
            if (info := infos[port])[STATE_AT] & 0xF == _ARMED:
                data = info[:LOCAL_PORT_AT] + _activating(info[LOCAL_PORT_AT:])
                yield Request(seen.path_to(port), SET, PORT_INFO, port, data, remember, port)
        for port in sorted(node.links) if seen.is_switch else ():
            if (info := infos[port])[STATE_AT] & 0xF == _ARMED:
                yield Request(seen.path, SET, PORT_INFO, port, _activating(info), remember, port)


def change_request(node: SeenNode, port: int, changes: dict[Field, int]) -> Request:
    """A Set that leaves the port's state, and all its other fields, as they were last read."""
    data = _with_changes(node.port_infos[port], changes)
    return Request(node.path_to(port), SET, PORT_INFO, port, data, node.port_infos.__setitem__, port)


def already_there(request: Request) -> bool:
    """Whether a refusal only means that the port is in the state already, as it is when a Set was sent twice."""
    return field.state_of(request.reply) >= field.state_of(request.data) > PortState.INIT


def _end_ports(node: Node) -> Iterable[int]:
    """A node's end ports that have a link. An enhanced port 0 has a link inside its switch."""
    if node.is_switch:
        return (0,) if node.enhanced_port0 else ()
    return sorted(node.links)


# Most ports are alike but for the addresses at the start of an end port's PortInfo. So the functions below are cached,
# and accept a PortInfo without its first bytes. They return the data of the Set without those same bytes.


@functools.lru_cache(maxsize=256)
def _with_lmc(info: bytes, lmc: int) -> bytes:
    return _with_changes(info, {field.LMC: lmc, field.SUBNET_TIMEOUT: _SUBNET_TIMEOUT})


@functools.lru_cache(maxsize=4096)
def _arming(info: bytes, peer_capacities: bytes, to_switch: bool | None) -> bytes | None:
    """Return None if the port needs no Set. `to_switch` is None for an end port, which has no head-of-queue life."""
    own = info.rjust(64, b"\0")
    peer = (bytes(CAPACITY_BYTES.start) + peer_capacities).ljust(64, b"\0")
    changes = {
        field.OPERATIONAL_VLS: min(field.VL_CAPACITY.read(own), field.VL_CAPACITY.read(peer)),
        field.NEIGHBOUR_MTU: min(field.MTU_CAPACITY.read(own), field.MTU_CAPACITY.read(peer)),
    }
    if to_switch is not None:
        changes[field.HEAD_OF_QUEUE_LIFE] = _HEAD_OF_QUEUE_LIFE if to_switch else _HEAD_OF_QUEUE_LIFE_TO_HOST
    if field.state_of(own) == PortState.INIT:
        changes[field.STATE] = PortState.ARMED
    elif field.state_of(own) < PortState.INIT or all(each.read(own) == value for each, value in changes.items()):
        return None
    return _with_changes(info, changes)


@functools.lru_cache(maxsize=4096)
def _activating(info: bytes) -> bytes:
    return _with_changes(info, {field.STATE: PortState.ACTIVE})


def _with_changes(info: bytes, changes: dict[Field, int]) -> bytes:
    return with_fields(info.rjust(64, b"\0"), _NO_CHANGE | changes)[-len(info) :]
